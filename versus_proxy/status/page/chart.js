// One conversation's prompt size by turn. It is drawn at the page's own width, so the newest turn is always in view.

import { element, shape } from "./dom.js";
import { number, resultWord, size, story } from "./words.js";

const HEIGHT = 170;
const MARGIN = { left: 54, right: 10, top: 20, bottom: 20 };
const NARROWEST_TURN = 9;
const WIDEST_TURN = 48;
// A history many windows long would flatten what matters, so its line leaves at the top.
const HEADROOM = 1.2;
const MARKS = { trim: "●", refuse: "✕", error: "✕", clipped: "▼", wall: "■", loop: "◆", botched: "▲", blocked: "▲" };

export function chart(allTurns, selected, width) {
  const right = width - MARGIN.right;
  const turns = allTurns.slice(-Math.floor((right - MARGIN.left) / NARROWEST_TURN));
  const latest = turns.at(-1);
  const step = Math.min(WIDEST_TURN, (right - MARGIN.left) / turns.length);
  const top = HEADROOM * Math.max(...turns.map((turn) => turn.window));
  const x = (at) => MARGIN.left + step * (at + 0.5);
  const y = (tokens) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - Math.min(tokens, top) / top);

  const level = (kind, tokens) => shape("line", { class: kind, x1: MARGIN.left, x2: right, y1: y(tokens), y2: y(tokens) });
  const label = (text, left, height, anchor) => shape("text", { x: left, y: height, "text-anchor": anchor }, text);
  const grid = [0, latest.window / 2, latest.window].flatMap((tokens) => [
    level("grid", tokens),
    label(number(Math.round(tokens)), MARGIN.left - 6, y(tokens) + 4, "end"),
  ]);
  const sent = turns.flatMap((turn, at) => (turn.result === "refuse" ? [] : [`${x(at)},${y(turn.tokens)}`]));
  const columns = turns.map((turn, at) => shape(
    "g",
    { class: turn.id === selected ? "turn selected" : "turn", "data-key": turn.id, "data-select": turn.id },
    shape("title", {}, `Turn ${turn.turn}: ${size(turn)} tokens, ${resultWord(turn.result)}. ${story(turn)}`),
    shape("rect", { x: x(at) - step / 2, y: MARGIN.top, width: step, height: y(0) - MARGIN.top }),
    shape("text", { class: `mark ${turn.result}`, x: x(at), y: y(turn.tokens) }, markOf(turn)),
  ));
  const longest = turns.findLast((turn) => turn.untrimmed > top);

  const picture = shape(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": "Prompt size by turn" },
    grid,
    level("budget", latest.budget),
    shape("path", { class: "untrimmed", d: historyPath(turns, top, x, y) }),
    shape("polyline", { class: "sent", points: sent.join(" ") }),
    columns,
    longest && label(`↑ history off the chart: about ${number(longest.untrimmed)}`, right, 12, "end"),
    label(`turn ${turns[0].turn}`, MARGIN.left, HEIGHT - 4, "start"),
    label(`turn ${latest.turn}`, x(turns.length - 0.5), HEIGHT - 4, "end"),
  );
  return [picture, legend(turns)];
}

function markOf(turn) {
  return MARKS[turn.result] ?? (turn.count === "bound" ? "○" : "•");
}

// Each stretch of the line ends where it crosses the top.
function historyPath(turns, top, x, y) {
  const points = turns.map((turn, at) => ({ at, tokens: turn.untrimmed }));
  const stretches = points.slice(1).map((point, before) => {
    const [low, high] = [points[before], point].sort((one, other) => one.tokens - other.tokens);
    if (low.tokens > top) return "";
    const share = high.tokens > top ? (top - low.tokens) / (high.tokens - low.tokens) : 1;
    return `M${x(low.at)},${y(low.tokens)} L${x(low.at + share * (high.at - low.at))},${y(high.tokens)}`;
  });
  return stretches.join(" ");
}

function legend(turns) {
  const entries = [
    ["sent", "━", "prompt sent"],
    ["untrimmed", "┈", "client's history"],
    ["budget", "╌", `budget ${number(turns.at(-1).budget)}`],
  ];
  for (const result of new Set(turns.map((turn) => turn.result))) {
    if (MARKS[result]) entries.push([result, MARKS[result], resultWord(result)]);
  }
  if (turns.some((turn) => markOf(turn) === "○")) entries.push(["sent", "○", "at most this size"]);
  return element("div", "legend", entries.map(([kind, sign, text]) => element("span", kind, element("i", "", sign), text)));
}
