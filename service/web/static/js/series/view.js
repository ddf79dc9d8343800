// The time series view: from the panels to requests, and from results to cards. Results follow edits.

import { compute, read, refusal } from "../api.js";
import { button, byId, labelOf } from "../dom.js";
import { Output } from "../output.js";
import { keepControls, kept } from "../store.js";
import { DataPanel } from "./data.js";
import { fitCard } from "./fit.js";
import { Fitter } from "./fitter.js";
import { ModelPanel } from "./model.js";
import { LEVELS, statesCard } from "./states.js";

const LONG_PARTICLE_STEPS = 5e7; // more than this runs as a job
const USUAL_PARTICLES = 10_000; // to judge that by, where the service chooses
const FOR_PRICES = "stochastic-volatility";
const FOR_ANY_SERIES = "local-level";
const USUAL_MODELS = [FOR_PRICES, FOR_ANY_SERIES, "sir"];
const STAGES = { filter: "Filtering", smooth: "Smoothing", forecast: "Forecasting" };

const controls = ["particles", "horizon", "fit-method"].map(byId);
const [particles, horizon, method] = controls;
const triggers = [...document.querySelectorAll("[data-run]")];
// `action` is "fit" or a stage. The seed stays, so that a change in the results comes from an edit.
// `modelPicked` is true if the user chose the model, and false if it came with the data.
const state = kept("series", { action: "forecast", seed: 1, controls: {} });
const output = new Output(byId("series-output"), update, { remedies, onCancel });
const fitter = new Fitter();
let data, model;
let droppedEarly = null; // before the panels were there to take it

function fit(work, series, sheet) {
  const request = {
    model: model.model,
    theta: sheet.fixed,
    method: method.value,
    seed: state.seed,
  };
  return fitter.fit(work, request, series, sheet.state);
}

/** The request's fields for a forecast, which is as long as the covariates allow. */
function forecastFields(series, outline) {
  const steps = Math.min(
    horizon.valueAsNumber,
    ...series.future.map(([, values]) => values.length),
  );
  const future = Object.fromEntries(
    series.future.map(([name, values]) => [name, values.slice(0, steps)]),
  );
  const cumulative = outline.returns.filter((name) => name in series.columns);
  return steps > 0
    ? { horizon: steps, cumulative, ...(series.future.length > 0 && { future }) }
    : {};
}

async function estimateStates(work, series, outline, fitted) {
  work.stage(STAGES[state.action]);
  const forecasts = state.action === "forecast";
  const task = state.action === "smooth" ? "smooth" : "filter";
  const draws = fitted?.result.draws;
  const request = {
    model: model.model,
    theta: model.sheet.theta,
    draws,
    fit_diagnostics: fitted?.result.diagnostics,
    N: particles.valueAsNumber || undefined,
    quantiles: LEVELS,
    ...(forecasts && forecastFields(series, outline)),
    seed: state.seed,
    ...series.fields,
  };
  const long =
    (request.N ?? USUAL_PARTICLES) * (series.steps + (request.horizon ?? 0)) > LONG_PARTICLE_STEPS;
  const run = await compute(task, request, work, { long });
  const short = forecasts && (request.horizon ?? 0) < horizon.valueAsNumber;
  return statesCard({ ...run, name: series.name }, series, [
    draws
      ? "The bands include the uncertainty of the fitted parameters."
      : "The bands are for one value of each parameter, and leave out their uncertainty.",
    !fitted && outline.parameters.length > 0 && "Fitting them adds it.",
    short &&
      `A forecast needs ${outline.covariates.slice(0, 5).join(", ")} for each step ahead. Add last rows to the file that have those and no observation.`,
  ]);
}

async function openPanels(work) {
  work.stage("Loading");
  const [{ models }, { datasets }] = await Promise.all([
    read("models", work),
    read("datasets", work),
  ]);
  work.signal.throwIfAborted();
  const onEdit = () => output.runSoon();
  model = new ModelPanel(models, { onChoice, onEdit, onValue });
  data = new DataPanel(datasets, { onDataset, onFile, onOption: () => output.run() });
  if (state.modelPicked === undefined) suitModelToDataset();
  data.take(droppedEarly);
}

async function update(work) {
  if (!data) await openPanels(work);
  work.signal.throwIfAborted();
  model.mark(null);
  for (const trigger of triggers.slice(1))
    trigger.ariaPressed = trigger.dataset.run === state.action;
  const inputs = [...byId("series-view").querySelectorAll("input[type=number]")];
  const wrong = inputs.find((input) => !input.validity.valid);
  if (wrong) throw refusal(`${labelOf(wrong)}: ${wrong.validationMessage}`);

  const outline = await model.outline(work);
  const series = await data.load(work, model.model, outline);
  work.signal.throwIfAborted();
  const { sheet, builtIn } = model;
  sheet.useWith(series.key, builtIn?.example.series === series.key && builtIn.example.theta);
  if (state.action === "fit") sheet.state.refit = true;
  if (state.action === "fit" && !sheet.needsFit)
    throw refusal("There is nothing to fit: the model has no parameter without a tick.");
  const fitted = sheet.needsFit ? await fit(work, series, sheet) : null;
  work.signal.throwIfAborted();
  if (fitted) sheet.fill(fitted.result.theta, true);
  else fitter.stop();
  sheet.state.refit = false;
  if (state.action === "fit") return work.show(fitCard(fitted));
  const states = await estimateStates(work, series, outline, fitted).catch((error) => {
    if (fitted) work.show(fitCard(fitted));
    throw error;
  });
  work.show(states, fitted && fitCard(fitted));
}

function remedies(error) {
  if (error.line) {
    model.mark(error);
    return [button(`Go to line ${error.line}`, () => model.goToLine(error.line))];
  }
  const other = button(`Use the ${FOR_ANY_SERIES} model`, () => {
    model.choose(FOR_ANY_SERIES);
    onChoice();
  });
  return [
    ...(data?.remedies(error) ?? []),
    ...(error.code === "transform_required" ? [other] : []),
  ];
}

function onCancel() {
  fitter.stop();
  if (model) model.sheet.state.refit = false;
}

function onChoice() {
  state.modelPicked = true;
  output.run();
}

function onValue({ typed, unfinished } = {}) {
  if (typed && state.action === "fit") state.action = "forecast"; // a fit would overwrite it
  if (unfinished) output.outdate();
  else output.runSoon();
}

/** A data set comes with the built-in whose example it is, unless the equations are the user's. */
function suitModelToDataset() {
  const suits = ({ name, example }) =>
    USUAL_MODELS.includes(name) && example.series === data.dataset?.name;
  const usual = model.builtIns.find(suits);
  if (usual && (model.builtIn || state.modelPicked === undefined)) model.choose(usual.name);
  state.modelPicked = false;
}

function onDataset() {
  suitModelToDataset();
  output.run();
}

function onFile() {
  if (!state.modelPicked && model.builtIn) model.choose(FOR_PRICES);
  output.run({ reveal: true });
}

export function takeFile(file) {
  if (data) data.take(file);
  else droppedEarly = file;
}

export function startSeries() {
  const noteControls = keepControls(controls, state.controls);
  for (const control of controls) {
    control.oninput = () => {
      noteControls();
      output.runSoon();
    };
  }
  for (const trigger of triggers) {
    trigger.onclick = () => {
      state.action = trigger.dataset.run;
      if (model && "refit" in trigger.dataset) model.sheet.state.refit = true;
      output.run({ reveal: true });
    };
  }
  const picker = byId("file");
  picker.onchange = () => {
    takeFile(picker.files[0]);
    picker.value = "";
  };
  byId("to-settings").onclick = () => output.settings.scrollIntoView();
  output.run();
}
