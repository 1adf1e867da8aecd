// A turn's prompt beside what the client had, with a search through both.

import { element, toggle, withCode } from "./dom.js";
import { counted } from "./words.js";

const AROUND_A_MATCH = 160;
const HOW_TO_KEEP = "To see the prompts of later turns, set `show_prompts = true`, or start the proxy with `--record DIR`.";
const MARKS = {
  logbook: "the proxy's logbook", shortened: "shortened", changed: "mended", added: "added for another try",
  hidden: "left out by the template", gone: "gone", "in the logbook": "gone, but for the logbook's lines on it",
};

export function prompt(request, view, name) {
  if (!request.generations) return null;
  if (!view.showsPrompts()) return howToSee(request, "To see this turn's prompt, run", HOW_TO_KEEP);
  const isOpen = view.isOpen(name);
  const button = toggle(name, isOpen, "link", isOpen ? "Hide the prompt" : "Show the prompt");
  return element("div", { class: "prompt", "data-key": name }, button, isOpen && opened(request, view, name));
}

function howToSee({ prompt_command: command }, withCommand, without) {
  return element("p", "faint how", command ? [`${withCommand} `, element("code", "", command)] : withCode(without));
}

function opened(request, view, name) {
  const full = view.fetched(request);
  if (!full) return element("p", "faint", "Loading…");
  if (!full.prompt) return howToSee(request, "This prompt is not in memory. To see it, run", "This prompt is not in memory.");
  const phrase = view.searches.get(name)?.trim();
  const pattern = phrase && new RegExp(phrase.split(/\s+/).map(escaped).join("\\s+"), "i");
  const [had, sent] = [full.prompt.client, full.prompt.sent].map((all) => all.filter(({ text }) => !pattern || pattern.test(text)));
  const isNew = new Set(full.cut_list.filter((cut) => cut.new).map((cut) => cut.position));
  const box = { type: "search", "data-search": name, "aria-label": "Search the prompt", placeholder: "Is a phrase kept, shortened or gone?" };
  return [
    element("div", "search", element("input", box), element("p", { role: "status" }, pattern && verdict(had, sent))),
    element(
      "div",
      "sides",
      side("had", "What the client had", had, pattern, isNew),
      side("was-sent", "What the model was sent", sent, pattern, new Set()),
    ),
  ];
}

function escaped(word) {
  return word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

function verdict(had, sent) {
  const seen = sent.find(({ mark }) => mark !== "hidden");
  const lost = had.length > sent.length && seen ? ` The client had it in ${counted(had.length, "place")}, and the model in ${sent.length}.` : "";
  if (seen) return [element("b", "well", "Kept"), `, in ${seen.mark === "logbook" ? "the logbook" : title(seen)}.${lost}`];
  if (sent.length) return [element("b", "instruction", "Gone"), ": it is in a thought that the model's template leaves out."];
  const shortened = had.find(({ mark }) => mark === "shortened");
  if (shortened) return [element("b", "instruction", "Shortened"), `: it was in the part that was cut from ${title(shortened)}.`];
  if (had.length) return [element("b", "instruction", "Gone"), `, with ${title(had[0])}.`];
  return "Not found: the client didn't send it on this turn.";
}

function title({ position, role, about }) {
  if (position == null) return `the tool ${about}`;
  return `message ${position} (${[role, about].filter(Boolean).join(", ")})`;
}

function side(look, heading, passages, pattern, isNew) {
  const items = passages.map((passage) => element(
    "li",
    passage.mark ? "marked" : "",
    element(
      "p",
      "faint",
      title(passage),
      passage.mark && element("b", "", ` · ${MARKS[passage.mark]}`),
      passage.mark && isNew.has(passage.position) && element("b", "new", " · new at this cut"),
    ),
    element("pre", passage.position == null ? "offered" : "", pattern ? excerpt(passage.text, pattern) : passage.text),
  ));
  return element("div", look, element("h3", "", heading), element("ol", "", items));
}

function excerpt(text, pattern) {
  const { 0: found, index } = pattern.exec(text);
  const start = Math.max(0, index - AROUND_A_MATCH);
  const end = index + found.length + AROUND_A_MATCH;
  return [start > 0 && "…", text.slice(start, index), element("mark", "", found), text.slice(index + found.length, end), end < text.length && "…"];
}
