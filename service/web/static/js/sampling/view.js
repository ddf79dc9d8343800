// The importance sampling view, which redraws as its controls move.

import { compute } from "../api.js";
import { byId } from "../dom.js";
import { whole } from "../numbers.js";
import { Output } from "../output.js";
import { PROPOSALS, TARGETS } from "./choices.js";
import { sampleCard } from "./results.js";

const QUICK_NUMBERS = 5e6; // N × D up to which a slider is followed while it moves
const LONG_NUMBERS = 1e8; // and past which the work is a job
const PAUSE_MILLISECONDS = 300;
const OWN = "Your own density";

const form = byId("sampling-form");
const output = new Output(byId("sampling-output"));
let seed = 1; // kept, so that a change in the picture comes from the controls alone
let following = false;
let behind = false;
let pause;

const stops = (slider) => slider.dataset.stops?.split(" ").map(Number);
const position = (slider) => stops(slider)?.[slider.value] ?? slider.valueAsNumber;
const size = () => position(form.N) * position(form.D);
const preset = () => TARGETS.find(({ density }) => density === form.density.value);

function draw() {
  const [target, proposal] = [preset(), PROPOSALS[form.family.selectedIndex]];
  const [centre, scale, N, D] = [form.centre, form.scale, form.N, form.D].map(position);
  const paired = D > 1 && form.coordinates.value === "2";
  const request = {
    target: { log_density: form.density.value },
    proposal: proposal.describe(centre, scale),
    N,
    D,
    histogram: { bins: paired ? 40 : 80, range: target?.range, coordinates: paired ? [0, 1] : [0] },
    seed,
  };
  return output.run(async (work) => {
    work.stage("Sampling");
    const run = await compute("importance-sampling", request, work, N * D > LONG_NUMBERS);
    output.show(
      sampleCard(run, target?.logZ(D), (x) => proposal.standard((x - centre) / scale) / scale),
    );
  });
}

/** One request at a time, and then one for wherever the controls have got to. */
async function follow() {
  behind = true;
  if (following) return;
  following = true;
  while (behind && size() <= QUICK_NUMBERS) {
    behind = false;
    await draw();
  }
  following = false;
}

function update(changed) {
  if (changed === form.preset) form.density.value = TARGETS[form.preset.selectedIndex].density;
  form.preset.value = preset()?.name ?? OWN;
  form.coordinates.disabled = position(form.D) === 1;
  for (const slider of form.querySelectorAll("[type=range]")) {
    const text = stops(slider) ? whole(position(slider)) : slider.value;
    slider.previousElementSibling.textContent = slider.ariaValueText = text;
  }
  clearTimeout(pause);
  if (changed === form.density || size() > QUICK_NUMBERS)
    pause = setTimeout(draw, PAUSE_MILLISECONDS);
  else follow();
}

export function startSampling() {
  form.preset.append(...TARGETS.map(({ name }) => new Option(name)));
  form.preset.append(Object.assign(new Option(OWN), { hidden: true }));
  form.family.append(...PROPOSALS.map(({ name }) => new Option(name)));
  for (const slider of form.querySelectorAll("[data-stops]")) slider.max = stops(slider).length - 1;
  form.oninput = ({ target }) => update(target);
  byId("redraw").onclick = () => {
    seed += 1;
    update();
  };
  update(form.preset);
}
