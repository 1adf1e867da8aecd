// One request in full: what filled its window, each repair and each cut.

import { element, toggle } from "./dom.js";
import { counted, number, size } from "./words.js";

const FIRST_CUTS = 5;
const PARTS = { system: "system prompt", history: "messages", results: "tool results", reserve: "kept for the reply" };
const WINDOW_SOURCES = {
  request: "the client's num_ctx", "model setting": "this model's settings", Modelfile: "the Modelfile",
  loaded: "the chat that loaded the model", "context-length": "--context-length", "server default": "Ollama's default", assumed: "a guess at Ollama's default",
  slot: "the server's slot",
};

export function detail(request, view, place) {
  const full = view.inFull(request);
  if (!full) return element("p", "faint", "Loading…");
  return element("div", "detail", fill(full), repairs(full), cuts(full, view, `cuts of ${place}`));
}

function fill(request) {
  const filling = request.fill;
  if (!filling) return element("p", "faint", "What filled its window was not measured.");
  const reserve = filling.window - filling.budget;
  const parts = [...Object.entries(filling.parts), ["reserve", reserve]].filter(([, tokens]) => tokens > 0);
  const whole = Math.max(filling.window, filling.tokens + reserve);
  const names = { ...PARTS, template: filling.count === "bound" ? "template and our margin" : "template" };
  const pieces = parts.map(([kind, tokens]) => element("span", { class: kind, style: `width: ${(100 * tokens) / whole}%` }));
  const entries = parts.map(([kind, tokens]) => (
    element("span", kind, element("i", "", "■"), `${names[kind] ?? kind} ${number(tokens)}`)
  ));
  const share = Math.round((100 * filling.tokens) / filling.window);
  const facts = [
    `Prompt: ${size(filling)} of ${number(filling.window)} tokens (${share}%)`,
    `window set by ${WINDOW_SOURCES[filling.window_source] ?? filling.window_source}`,
  ];
  if (request.cached_tokens != null) facts.push(`${number(request.cached_tokens)} came from the server's cache`);
  if (request.prompt_seconds != null) facts.push(`the server read it in ${request.prompt_seconds.toFixed(1)} s`);
  return [
    element("div", "fill", pieces),
    element("div", "legend", entries, element("span", "", "(parts are estimates)")),
    element("p", "faint", facts.join(" · ")),
    servers(filling),
    abridged(request, filling),
  ];
}

function servers(filling) {
  const costs = Object.entries(filling.servers);
  if (costs.every(([name]) => name === "other")) return null;
  return element("p", "faint", `Tools: ${costs.map(([name, tokens]) => `${name} ${number(tokens)}`).join(", ")}`);
}

function abridged(request, filling) {
  if (!request.abridged_tools) return null;
  const unnamed = request.abridged_tools - filling.abridged.length;
  const more = unnamed ? ` and ${number(unnamed)} more` : "";
  return element("p", "faint", `Shown to the model in a shorter form: ${filling.abridged.join(", ")}${more}`);
}

function repairs(request) {
  if (!request.repairs.length) return null;
  const items = request.repairs.map((repair) => {
    const tool = repair.tool ? ` (${repair.tool})` : "";
    const times = repair.count > 1 ? `, ${number(repair.count)} times` : "";
    return element("li", "", `${repair.words}${tool}${times}${repair.result && `: ${repair.result}`}.`);
  });
  return element("ul", { class: "repairs", "aria-label": "Repairs" }, items);
}

function cuts(request, view, name) {
  const all = request.cut_list;
  const isOpen = view.isOpen(name);
  const heads = ["Message", "≈ Tokens saved", request.would ? "What a trim would cut" : "What was cut"];
  const rows = (isOpen ? all : all.slice(0, FIRST_CUTS)).map((cut) => element(
    "tr",
    { class: cut.instruction ? "instruction" : null, "data-key": `${cut.position} ${cut.kind}` },
    [String(cut.position), number(cut.tokens)].map((text) => element("td", "", text)),
    element("td", "", cut.new && element("b", "new", "New: "), cut.words, cut.instruction && ", with the user's own words"),
  ));
  const head = element("tr", "", heads.map((text) => element("th", "", text)));
  const more = isOpen ? "Show fewer" : `Show all ${counted(all.length, "cut")}`;
  return [
    all.length > 0 && element("table", "cuts", element("thead", "", head), element("tbody", "", rows)),
    all.length > FIRST_CUTS && toggle(name, isOpen, "link", more),
    request.unlisted_cuts > 0 && element("p", "faint", `${counted(request.unlisted_cuts, "further cut")} not kept here.`),
  ];
}
