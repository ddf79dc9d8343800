// The time series view: from the panels to requests, and from results to cards.

import { compute, read } from "../api.js";
import { byId } from "../dom.js";
import { Output } from "../output.js";
import { DataPanel } from "./data.js";
import { fitCard } from "./fit.js";
import { ModelPanel } from "./model.js";
import { LEVELS, statesCard } from "./states.js";

const LONG_PARTICLE_STEPS = 5e7; // more than this runs as a job
const LONGEST_POSTERIOR = 800; // in steps; past it the MLE is several times quicker
const LONGEST_FIT = 2500; // of returns, about ten years; the latest are taken
const PARTICLES = 10_000;
const CURED_BY_PARTICLES = ["low_ess", "few_lineages"];
const FOR_PRICES = "stochastic-volatility";
const STAGES = { filter: "Filtering", smooth: "Smoothing", forecast: "Forecasting" };

const USUAL_MODELS = ["stochastic-volatility", "local-level", "sir"];
const output = new Output(byId("series-output"));
let data, model;
let modelPicked = false; // by the user, and not along with a data set
let lastFit = null; // shown for as long as its values are those in use

const fingerprint = (series) => JSON.stringify([model.model, model.theta(), series.name]);

async function fit(work, series, theta) {
  work.stage("Fitting");
  const [chosen, steps] = [byId("fit-method").value, series.values.length];
  const method = chosen || (steps > LONGEST_POSTERIOR ? "mle" : "posterior");
  const shortened = !chosen && model.name?.startsWith(FOR_PRICES) && steps > LONGEST_FIT;
  const latest = {
    series: series.values.slice(-LONGEST_FIT),
    index: series.index?.slice(-LONGEST_FIT),
  };
  const request = { model: model.model, theta, method, ...(shortened ? latest : series.fields) };
  const run = await compute("fit", request, work, true);
  // Short enough to read and edit, but not rounded onto a bound such as phi = 1.
  const short = (value) => Number(value.toPrecision(Math.abs(value) > 0.999 ? 8 : 5));
  model.fill(
    Object.fromEntries(
      Object.entries(run.result.theta).map(([name, value]) => [name, short(value)]),
    ),
  );
  const remark =
    shortened && "These are the latest. To fit all steps, choose a method under “Fit by”.";
  lastFit = { card: () => fitCard(run, remark), fingerprint: fingerprint(series) };
  output.show(lastFit.card());
}

async function estimateStates(work, series, action) {
  work.stage(STAGES[action]);
  const request = { model: model.model, theta: model.theta(), quantiles: LEVELS };
  if (action === "forecast") {
    request.horizon = byId("horizon").valueAsNumber;
    if (model.describesReturns && model.observesY) request.cumulative = ["y"];
  }
  const task = action === "smooth" ? "smooth" : "filter";
  const steps = series.values.length + (request.horizon ?? 0);
  const runWith = (N) =>
    compute(task, { ...request, N, ...series.fields }, work, N * steps > LONG_PARTICLE_STEPS);
  const chosen = byId("particles").valueAsNumber;
  let run = await runWith(chosen || PARTICLES);
  if (
    !chosen &&
    run.result.diagnostics.problems.some(({ code }) => CURED_BY_PARTICLES.includes(code))
  ) {
    output.show(statesCard(run, series));
    work.stage("Trying more particles");
    run = await runWith(10 * PARTICLES);
  }
  return statesCard(run, series);
}

function showError(error) {
  output.tell(error.message, "error", data.remedies(error));
  if (error.line) model.mark(error);
  else output.reveal();
}

/** `actions` are "fit", one of the stages, or both. */
function run(actions, { reveal = true } = {}) {
  const inputs = [...byId("series-view").querySelectorAll("input[type=number]")];
  if (!inputs.every((input) => input.reportValidity())) return;
  model.mark(null);
  output.run(async (work) => {
    const series = await data.load(work, model.describesReturns);
    const action = actions.find((name) => name in STAGES);
    if (actions.includes("fit") && !(action && model.allHeld))
      await fit(work, series, model.theta({ heldOnly: true }));
    else if (!model.complete) await fit(work, series, model.theta());
    const fitted = lastFit?.fingerprint === fingerprint(series);
    if (action) output.show(await estimateStates(work, series, action), fitted && lastFit.card());
    if (reveal) output.reveal();
  }, showError);
}

/** A data set comes with the built-in whose example it is, unless the equations are the user's. */
function chooseDataset(name) {
  data.choose(name);
  modelPicked = false;
  const suited = model.builtIns.filter(({ example }) => example.series === name);
  const usual = suited.find((other) => USUAL_MODELS.includes(other.name));
  if (model.edited || !usual) model.fill({});
  else model.choose(usual.name, name);
  run(["forecast"], { reveal: false });
}

function chooseModel(name) {
  modelPicked = true;
  model.choose(name, data.dataset?.name);
  if (model.complete) run(["forecast"], { reveal: false });
  else output.run(() => output.tell("Press “Fit and forecast” to use this model.", "caution"));
}

function useFile() {
  if (!modelPicked && !model.edited && model.name !== FOR_PRICES) model.choose(FOR_PRICES);
  model.fill({});
  run(["fit", "forecast"]);
}

export function startSeries() {
  output.run(async ({ stage }) => {
    stage("Loading");
    const [{ models }, { datasets }] = await Promise.all([read("models"), read("datasets")]);
    model = new ModelPanel(models, chooseModel);
    data = new DataPanel(datasets, { onDataset: chooseDataset, onFile: useFile });
    for (const trigger of document.querySelectorAll("[data-run]")) {
      trigger.onclick = () => run(trigger.dataset.run.split(" "));
    }
    chooseDataset(datasets[0].name);
  });
}
