// The three answers that every conversation's card gives without a click.

import { element, withCode } from "./dom.js";
import { clock, counted } from "./words.js";

export function answers(conversation) {
  const { latest } = conversation;
  const rows = [
    latest.result === "error" && ["Last turn", "instruction", `${latest.message} ${latest.fix}`],
    ["Your words", ...yourWords(conversation)],
    ["Repairs", "", repairs(conversation.repairs)],
    ["Setting to change", ...setting(conversation)],
  ];
  const cells = rows.filter(Boolean).flatMap(([question, look, answer]) => [
    element("dt", { "data-key": question }, question),
    element("dd", { "data-key": question, class: look || null }, withCode(answer)),
  ]);
  return element("dl", "answers", cells);
}

function yourWords({ words_cut: cut, compactions }) {
  if (!cut) return ["well", compactions ? "All kept, as far as the client's own summary kept them." : "All kept."];
  const first = `first at turn ${cut.first_turn} (${clock(cut.first_time)})`;
  const last = cut.turns > 1 ? `, last at turn ${cut.last_turn}` : "";
  return ["instruction", `${cut.certain ? "Cut" : "Probably cut by Ollama"} on ${counted(cut.turns, "turn")}, ${first}${last}.`];
}

function repairs(kinds) {
  return kinds.map(({ words, turns }) => (turns > 1 ? `${words} (${turns} turns).` : `${words}.`)).join(" ") || "None.";
}

function setting({ advice, flags }) {
  if (advice) return ["", advice];
  return flags.length ? ["", "See below."] : ["well", "None."];
}
