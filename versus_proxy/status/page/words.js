// Figures and results in words.

const SIZE_WORDS = { bound: "at most ", estimate: "about " };
const RESULTS = {
  pass: "passed", trim: "trimmed", refuse: "refused", wall: "out of room", loop: "loop stopped",
  botched: "no usable reply", blocked: "call blocked", load: "loaded", "hang-up": "client left",
};
const PURPOSES = { summary: "The client asked for a summary.", side: "A side request." };

export const LOSSES = { state: "some instructions or state", plan: "an earlier answer or plan", results: "some findings" };

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString();
export const dated = (seconds) => new Date(seconds * 1000).toLocaleString();
export const resultWord = (result) => RESULTS[result] ?? result;

export function size({ tokens, count }) {
  return tokens == null ? "" : `${SIZE_WORDS[count] ?? ""}${number(tokens)}`;
}

export function who({ client, conversation }) {
  return conversation ? `${client} #${conversation}` : client;
}

function cutCount(request) {
  return Object.values(request.cuts ?? {}).reduce((sum, count) => sum + count, 0);
}

export function tallied(tally, noun) {
  return `${counted(tally.turns, noun)}, ${number(tally.turns_trimmed)} trimmed, ${number(tally.turns_mended)} mended`;
}

// What happened to a request and why, in sentences.
export function story(request) {
  const sentences = [request.message, PURPOSES[request.purpose]];
  if (request.compacted) sentences.push("The client has compacted its history.");
  if (request.action === "trim") sentences.push(trimStory(request));
  if (request.would) {
    sentences.push(`It is over the budget of ${number(request.budget)}, and would have been ${resultWord(request.would)}.`);
  }
  if (request.hidden_tools) sentences.push(`${counted(request.hidden_tools, "tool")} hidden.`);
  const repairs = request.repairs.reduce((sum, repair) => sum + repair.count, 0);
  // A fault that was only stopped is in the list too, and is no repair.
  if (repairs && request.ending === "done") sentences.push(`${counted(repairs, "repair")}.`);
  if (request.generations > 1) sentences.push(`It took ${request.generations} attempts.`);
  return sentences.filter(Boolean).join(" ");
}

function trimStory(request) {
  const changes = [];
  if (cutCount(request)) changes.push(counted(cutCount(request), "cut"));
  if (request.abridged_tools) changes.push(`${counted(request.abridged_tools, "tool")} abridged`);
  const sizes = `The client sent about ${number(request.untrimmed)} tokens, for a budget of ${number(request.budget)}`;
  return `${sizes}: ${changes.join(", ")}.`;
}
