// The three answers that every conversation's card gives without a click.

import { element, withCode } from "./dom.js";
import { clock, counted, LOSSES } from "./words.js";

export function answers(conversation) {
  const { latest } = conversation;
  const rows = [
    latest.result === "error" && ["Last turn", "instruction", latest.message],
    ["Your words", ...yourWords(conversation)],
    ["Repairs", ...repairs(conversation.repairs)],
    ["Setting to change", ...setting(conversation)],
  ];
  const cells = rows.filter(Boolean).flatMap(([question, look, answer]) => [
    element("dt", { "data-key": question }, question),
    element("dd", { "data-key": question, class: look || null }, withCode(answer)),
  ]);
  return element("dl", "answers", cells);
}

function yourWords({ words_cut: cut, losses, compactions, latest, was_checked: wasChecked }) {
  const sentences = [];
  if (latest.result === "refuse") sentences.push(`Turn ${latest.turn} was refused, so the model saw none of it.`);
  if (cut) {
    const last = cut.turns > 1 ? `, last at turn ${cut.last_turn}` : "";
    const first = `first at turn ${cut.first_turn} (${clock(cut.first_time)})`;
    sentences.push(`${cut.certain ? "Cut" : "Probably cut by Ollama"} on ${counted(cut.turns, "turn")}, ${first}${last}.`);
  }
  if (losses.length && !cut) sentences.push("None was cut.");
  sentences.push(...losses.map((loss) => `There was no room for ${LOSSES[loss.kind]}, first at turn ${loss.first_turn}.`));
  if (sentences.length) return ["instruction", sentences.join(" ")];
  if (!wasChecked) return ["", "Not known: no prompt that the proxy had counted has reached the model."];
  return ["well", compactions ? "All kept, as far as the client's own summary kept them." : "All kept."];
}

function repairs(kinds) {
  const sentences = kinds.map(({ words, result, turns, last_turn: last }) => {
    const when = turns > 1 ? `${turns} turns, last on turn ${last}` : `turn ${last}`;
    return result ? `${words}: ${result} (${when}).` : `${words} (${when}).`;
  });
  return [kinds.some(({ result }) => result === "not mended") ? "instruction" : "", sentences.join(" ") || "None."];
}

function setting({ advice, flags }) {
  if (advice) return ["", advice];
  return flags.length ? ["", "See below."] : ["well", "None."];
}
