// Asks the proxy for its status, keeps what the reader has opened, and draws the page.

import { update } from "./dom.js";
import { sections } from "./sections.js";
import { clock } from "./words.js";

const POLL_MILLISECONDS = 1500;
const PATIENCE_SECONDS = 6;
const OPEN_CONVERSATIONS = 2;
// A section's padding and border, on both sides.
const SECTION_EDGES = 34;

const main = document.querySelector("main");
let status = null;
let lastAnswer = null;

// What the reader has chosen, which no update changes.
class View {
  // A request's id by conversation. With none, the latest is shown.
  selected = new Map();
  // The phrase in each prompt's search box.
  searches = new Map();
  #mentioned = new Set();
  #toggled = new Map();
  #openByDefault = new Set();
  #order = [];
  #details = new Map();
  #detailsInUse = new Map();

  isOpen(name) {
    return this.#toggled.get(name) ?? this.#openByDefault.has(name);
  }

  toggle(name) {
    this.#toggled.set(name, !this.isOpen(name));
    this.searches.delete(name);
  }

  select(conversation, choice) {
    if (choice === "latest") this.selected.delete(conversation);
    else this.selected.set(conversation, Number(choice));
  }

  // Cards that changed places with each turn could not be read, so only a new one goes to the top.
  inSteadyOrder(conversations) {
    const byId = new Map(conversations.map((conversation) => [conversation.id, conversation]));
    const added = [...byId.keys()].filter((id) => !this.#order.includes(id));
    this.#order = [...added, ...this.#order.filter((id) => byId.has(id))];
    for (const id of added.slice(0, OPEN_CONVERSATIONS)) this.#openByDefault.add(`conversation ${id}`);
    return this.#order.map((id) => byId.get(id));
  }

  chartWidth() {
    return main.clientWidth - SECTION_EDGES;
  }

  showsPrompts() {
    return status.show_prompts;
  }

  isFirstMention(fix) {
    return !this.#mentioned.has(fix) && this.#mentioned.add(fix);
  }

  // A request with all of its cuts. Until that has come, what the status has of it, if anything.
  inFull(request) {
    const latest = status.conversations.find((conversation) => conversation.latest.id === request.id)?.latest;
    if (latest && !latest.unlisted_cuts) return latest;
    return this.fetched(request) ?? (latest && { ...latest, unlisted_cuts: 0 });
  }

  // All that the proxy keeps of a request, once that has come.
  fetched(request) {
    const entry = this.#details.get(request.id) ?? this.#fetch(request.id);
    this.#details.set(request.id, entry);
    this.#detailsInUse.set(request.id, entry);
    return entry.full;
  }

  endDrawing() {
    this.#mentioned.clear();
    this.#details = this.#detailsInUse;
    this.#detailsInUse = new Map();
  }

  #fetch(id) {
    const entry = {};
    get(`/versus/requests/${id}`).then(
      (full) => {
        entry.full = full;
        draw();
      },
      () => this.#details.delete(id),
    );
    return entry;
  }
}

let view = new View();

class StatusError extends Error {}

async function get(path) {
  const response = await fetch(new URL(path, location.origin), { signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000) });
  if (response.status === 401) throw new StatusError("The proxy wants its API key (401). Reload the page, and type the key as the password.");
  if (!response.ok) throw new StatusError(`The proxy answers with status ${response.status}.`);
  return response.json();
}

function draw() {
  if (!status) return;
  update(main, sections(status, view));
  view.endDrawing();
}

function showHealth(text, isDown) {
  const health = document.getElementById("health");
  update(health, [document.createTextNode(text)]);
  health.classList.toggle("down", isDown);
}

function showStatus(answer) {
  // A proxy that has started again gives the same ids to other things.
  if (status && answer.started !== status.started) view = new View();
  status = answer;
  lastAnswer = Date.now() / 1000;
  const isUp = status.ollama === "reachable";
  const ollama = isUp ? `${status.server} ${status.ollama_version} at` : "No usable Ollama at";
  showHealth(`${ollama} ${status.upstream} · on overflow: ${status.on_overflow}`, !isUp);
  main.classList.remove("stale");
  draw();
}

function showFailure(error) {
  let text = "The proxy doesn't answer. Start it with versus-proxy serve.";
  if (error instanceof StatusError) text = error.message;
  if (error.name === "TimeoutError") text = `The proxy hangs: no answer in ${PATIENCE_SECONDS} seconds.`;
  showHealth(lastAnswer ? `${text} This page is from ${clock(lastAnswer)}.` : text, true);
  main.classList.add("stale");
}

async function poll() {
  try {
    // Each answer costs Ollama two small requests, which a page that nobody sees is not worth.
    if (!document.hidden) await get("/versus/status").then(showStatus, showFailure);
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

main.addEventListener("click", ({ target }) => {
  const toggled = target.closest("[data-toggle]");
  const chosen = target.closest("[data-select]");
  if (toggled) view.toggle(toggled.dataset.toggle);
  if (chosen) view.select(Number(chosen.closest("[data-conversation]").dataset.conversation), chosen.dataset.select);
  draw();
});
main.addEventListener("input", ({ target }) => {
  view.searches.set(target.dataset.search, target.value);
  draw();
});
addEventListener("resize", draw);
poll();
