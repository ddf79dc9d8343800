// The importance sampling view, which redraws as its controls move.

import { compute } from "../api.js";
import { Drafts } from "../drafts.js";
import { byId } from "../dom.js";
import { whole } from "../numbers.js";
import { Output } from "../output.js";
import { keepControls, kept, save } from "../store.js";
import { PROPOSALS, TARGETS } from "./choices.js";
import { sampleCard } from "./results.js";

const QUICK_NUMBERS = 5e6; // N × D up to which a slider is followed while it moves
const LONG_NUMBERS = 1e8; // and past which the work is a job
const COLLAPSES = ["no_coverage", "low_ess", "heavy_tailed_weights"];

const form = byId("sampling-form");
const output = new Output(byId("sampling-output"), draw);
// The seed stays, so that a change in the picture comes from the controls alone.
const state = kept("sampling", { seed: 1, drafts: {}, controls: {} });
let densities, noteControls;
let following = false;
let behind = false;

const stops = (slider) => slider.dataset.stops?.split(" ").map(Number);
const position = (slider) => stops(slider)?.[slider.value] ?? slider.valueAsNumber;
const size = () => position(form.N) * position(form.D);
const preset = () => TARGETS.find(({ density }) => density === form.density.value);

/** Weights that collapse in many dimensions do so because of them. */
function blameDimension(problem, D) {
  if (D > 1 && COLLAPSES.includes(problem.code))
    problem.message += ` At D = ${D}, the mismatches of all coordinates multiply, so the N that it takes grows exponentially with D.`;
  return problem;
}

async function draw(work) {
  const [target, proposal] = [preset(), PROPOSALS[form.family.selectedIndex]];
  const [centre, scale, N, D] = [form.centre, form.scale, form.N, form.D].map(position);
  const paired = D > 1 && form.coordinates.value === "2";
  const request = {
    target: { log_density: form.density.value },
    proposal: proposal.describe(centre, scale),
    N,
    D,
    histogram: { bins: paired ? 40 : 80, range: target?.range, coordinates: paired ? [0, 1] : [0] },
    seed: state.seed,
  };
  work.stage("Sampling");
  const long = N * D > LONG_NUMBERS;
  const run = await compute("importance-sampling", request, work, { long }).catch((error) => {
    throw blameDimension(error, D);
  });
  run.result.diagnostics.problems.forEach((problem) => blameDimension(problem, D));
  work.show(
    sampleCard(run, target?.logZ(D), (x) => proposal.standard((x - centre) / scale) / scale),
  );
}

/** One request at a time, and then one for wherever the controls have got to. */
async function follow() {
  behind = true;
  if (following) return;
  following = true;
  while (behind) {
    behind = false;
    await output.run({ live: true });
  }
  following = false;
}

function update(changed) {
  if (changed === form.preset) densities.choose(form.preset.value);
  if (changed === form.density) densities.edit();
  noteControls();
  save();
  form.coordinates.disabled = position(form.D) === 1;
  for (const slider of form.querySelectorAll("[type=range]")) {
    const text = stops(slider) ? whole(position(slider)) : slider.value;
    slider.previousElementSibling.textContent = slider.ariaValueText = text;
  }
  if (changed !== form.density && size() <= QUICK_NUMBERS) return follow();
  behind = false;
  output.runSoon();
}

export function startSampling() {
  const presets = new Map(TARGETS.map(({ name, density }) => [name, density]));
  densities = new Drafts(form.preset, form.density, presets, state);
  form.family.append(...PROPOSALS.map(({ name }) => new Option(name)));
  for (const slider of form.querySelectorAll("[data-stops]")) slider.max = stops(slider).length - 1;
  const controls = [form.D, form.family, form.centre, form.scale, form.N, form.coordinates];
  noteControls = keepControls(controls, state.controls);
  form.oninput = ({ target }) => update(target);
  byId("redraw").onclick = () => {
    state.seed += 1;
    update();
  };
  update();
}
