// The page's sections, from /versus/status and from what the reader has opened.

import { answers } from "./answers.js";
import { chart } from "./chart.js";
import { detail } from "./detail.js";
import { element, toggle, withCode } from "./dom.js";
import { prompt } from "./prompt.js";
import { clock, counted, dated, LOSSES, number, resultWord, size, story, tallied, who } from "./words.js";

const FIRST_REQUESTS = 15;
const UNREMARKABLE = ["pass", "trim"];

export function sections(status, view) {
  const hint = `No chats yet since the proxy started, at ${dated(status.started)}. Point a client at ${location.origin}; \`versus-proxy setup CLIENT\` says how.`;
  const empty = element("section", "faint", withCode(hint));
  const parts = [...status.findings.map((finding) => findingCard(finding, view)), running(status)];
  if (!status.requests.length) return [...parts, empty];
  const cards = view.inSteadyOrder(status.conversations).map((conversation) => conversationCard(conversation, status, view));
  return [...parts, totals(status), ...cards, requests(status, view)];
}

function advice(level, subject, { message, fix }, view) {
  const text = element("p", "", subject && element("b", "", `${subject}: `), withCode(message));
  return element("div", `advice ${level}`, text, remedy(fix, view));
}

// A fix stands once on the page, with its first line only.
function remedy(fix, view) {
  if (!fix || !view.isFirstMention(fix)) return null;
  const [first, ...more] = fix.split("\n");
  return element("p", "fix", withCode(more.length ? `${first} \`versus-proxy doctor\` lists more causes.` : first));
}

function findingCard(finding, view) {
  const attributes = { class: "finding", "data-key": finding.message };
  return element("section", attributes, advice(finding.level, finding.subject, finding, view));
}

function running(status) {
  const lines = status.running.map((request) => {
    const facts = [request.model, request.tokens && `${size(request)} tokens`].filter(Boolean).join(", ");
    const waiting = `running for ${Math.round(request.seconds)} s, waiting for ${request.waits_for}.`;
    return element("p", "", element("b", "", who(request)), facts && ` (${facts})`, `: ${waiting}`);
  });
  const unlisted = status.running_count - lines.length;
  if (unlisted) lines.push(element("p", "faint", `And ${number(unlisted)} more.`));
  if (!lines.length) lines.push(element("p", "faint", "No request is running."));
  return element("section", { class: status.running_count ? "running busy" : "running", "data-key": "running" }, lines);
}

function totals({ totals: total, conversations, started }) {
  const forgotten = total.conversations > conversations.length ? ` The latest ${conversations.length} are shown.` : "";
  const counts = `${counted(total.conversations, "conversation")}, ${tallied(total, "request")}.${forgotten}`;
  return element(
    "section",
    { class: "totals", "data-key": "totals" },
    element("p", "", element("b", "", `Since the proxy started, at ${dated(started)}: `), counts),
  );
}

function conversationCard(conversation, status, view) {
  const name = `conversation ${conversation.id}`;
  const isOpen = view.isOpen(name);
  const compactions = conversation.compactions ? `, compacted ${counted(conversation.compactions, "time")}` : "";
  const heading = toggle(
    name,
    isOpen,
    "heading",
    element("b", "", [`${conversation.client} #${conversation.id}`, conversation.kinship, conversation.model].filter(Boolean).join(" · ")),
    !UNREMARKABLE.includes(conversation.latest.result) && result(conversation.latest),
    element("span", "faint", `${tallied(conversation, "turn")}${compactions} · ${clock(conversation.updated)}`),
  );
  return element(
    "section",
    { class: "conversation", "data-key": name, "data-conversation": conversation.id },
    element("h2", "", heading),
    answers(conversation),
    conversation.latest.result === "error" && remedy(conversation.latest.fix, view),
    element("div", { "data-key": "flags" }, conversation.flags.map((flag) => advice("warning", "", flag, view))),
    isOpen && turnsOf(conversation, status, view),
  );
}

function turnsOf(conversation, status, view) {
  const kept = status.requests.filter((request) => request.conversation === conversation.id && request.purpose === "turn");
  const turns = kept.length ? kept : [conversation.latest];
  const chosen = turns.find((turn) => turn.id === view.selected.get(conversation.id)) ?? turns.at(-1);
  const place = `conversation ${conversation.id}`;
  const drawn = turns.filter((turn) => turn.window);
  return [
    element("div", { "data-key": "chart" }, drawn.length > 1 && chart(drawn, chosen.id, view.chartWidth())),
    stepper(turns, chosen),
    element("div", { "data-key": "turn" }, outcome(chosen, view), detail(chosen, view, place), prompt(chosen, view, `prompt of ${place}`)),
  ];
}

function stepper(turns, chosen) {
  const at = turns.indexOf(chosen);
  const isLatest = at === turns.length - 1;
  // Not `disabled`, which would drop the focus of someone who steps to the end.
  const button = (text, target) => (
    element("button", { "data-key": text, "data-select": target ?? null, "aria-disabled": target == null }, text)
  );
  const title = isLatest ? "the latest" : `${counted(turns.length - 1 - at, "turn")} ago`;
  return element(
    "div",
    { class: "stepper", "data-key": "stepper" },
    element("h3", "", `Turn ${chosen.turn}, ${title}, ${clock(chosen.time)}: `, result(chosen)),
    turns.length > 1 && [
      button("‹ Earlier", turns[at - 1]?.id),
      button("Later ›", turns[at + 1]?.id),
      button("Latest", isLatest ? null : "latest"),
    ],
  );
}

function result(request) {
  return element("span", `result ${request.result}`, resultWord(request.result));
}

function outcome(request, view) {
  const verb = request.would ? "would be" : "were";
  const loss = request.instructions_cut && (
    element("span", "instruction", ` The user's own words ${verb} cut from ${counted(request.instructions_cut, "message")}.`)
  );
  const lost = Object.keys(LOSSES).filter((kind) => request.cuts?.[kind]).map((kind) => LOSSES[kind]);
  const noRoom = lost.length > 0 && element("span", "instruction", ` There was no room for ${lost.join(" or ")}.`);
  return element("div", "outcome", element("p", "", withCode(story(request)), loss, noRoom), remedy(request.fix, view));
}

function requests(status, view) {
  const name = "all requests";
  const isOpen = view.isOpen(name);
  const all = status.requests.toReversed();
  // One that is being read stays, however many come after it.
  const shown = all.filter((request, at) => isOpen || at < FIRST_REQUESTS || view.isOpen(`request ${request.id}`));
  const rows = shown.map((request) => requestRow(request, view));
  const forgotten = status.totals.turns - all.length;
  return element(
    "section",
    { class: "requests", "data-key": "requests" },
    element("h2", "", "Recent requests"),
    element("ol", "", rows),
    all.length > FIRST_REQUESTS && toggle(name, isOpen, "link", isOpen ? "Show fewer" : `Show all ${all.length}`),
    forgotten > 0 && element("p", "faint", `${counted(forgotten, "older request")} no longer kept.`),
  );
}

function requestRow(request, view) {
  const name = `request ${request.id}`;
  const isOpen = view.isOpen(name);
  const api = `${request.dialect} API`;
  const route = request.profile ? `${api}, /p/${request.profile}` : api;
  const figures = [request.tokens != null && `${size(request)} tokens`, `${request.seconds.toFixed(1)} s`];
  const line = [
    result(request),
    element("span", "faint", clock(request.time)),
    element("span", "who", [who(request), `turn ${request.turn}`, request.model, route].filter(Boolean).join(" · ")),
    element("span", "faint figures", figures.filter(Boolean).join(" · ")),
  ];
  return element(
    "li",
    { "data-key": name },
    request.window ? toggle(name, isOpen, "row", line) : element("div", "row", line),
    outcome(request, view),
    isOpen && detail(request, view, name),
    isOpen && prompt(request, view, `prompt of ${name}`),
  );
}
