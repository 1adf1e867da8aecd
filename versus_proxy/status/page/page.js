// Names come from clients, so everything reaches the page as a text node, never as HTML.

const POLL_MILLISECONDS = 1500;
const CHART = { width: 1000, height: 190, left: 56, right: 14, top: 12, bottom: 22, turns: 100 };
const SHOWN_REQUESTS = 40;
const MARKS = { trim: "●", refuse: "✕", wall: "■", loop: "◆" };
const CUTS = {
  thinking: "thinking of", images: "images of", output: "output of",
  arguments: "arguments of", middle: "middle of", messages: "all of",
};

const number = (value) => (value == null ? "" : value.toLocaleString("en"));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const fill = (id, children) => document.getElementById(id).replaceChildren(...children);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function legend(entries) {
  const items = entries.map(([kind, sign, text]) => element("span", kind, element("i", "", sign), text));
  return element("div", "legend", ...items);
}

function resultOf(request) {
  if (request.action === "refuse") return "refuse";
  return request.ending === "done" ? (request.action ?? "load") : request.ending;
}

function whatAndWhy(request) {
  const over = `${number(request.untrimmed)} is over the budget of ${number(request.budget)}`;
  const cuts = Object.entries(request.cuts ?? {}).map(([kind, count]) => `${CUTS[kind]} ${counted(count, "message")}`);
  const fixed = request.error === "fixed_prompt_too_large";
  return [
    request.action === "trim" && `${over}; cut ${cuts.join(", ")}`,
    request.action === "refuse" && (fixed ? "The system prompt and tools alone don't fit" : over),
    request.action === "unguarded" && "Sent to Ollama as it came",
    request.would && `${over}; would ${request.would}`,
    request.ending === "wall" && "The reply reached the end of the window",
    request.ending === "loop" && "The model kept repeating itself and was stopped",
    resultOf(request) === "error" && (request.status === 200 ? "The stream broke" : `Status ${request.status}`),
    request.hidden_tools && `${counted(request.hidden_tools, "tool")} hidden`,
  ].filter(Boolean).join(". ");
}

function fillBar(model) {
  const reserve = model.window - model.budget;
  const parts = [...Object.entries(model.parts), ["reserve", reserve]].filter(([, tokens]) => tokens > 0);
  const whole = Math.max(model.window, model.tokens + reserve);
  const pieces = parts.map(([kind, tokens]) => {
    const piece = element("span", kind);
    piece.style.width = `${(100 * tokens) / whole}%`;
    return piece;
  });
  const servers = Object.entries(model.servers).map(([name, tokens]) => `${name} ${number(tokens)}`);
  const label = (kind, tokens) => `${kind} ${number(tokens)}`
    + (kind === "tools" && Object.keys(model.servers).join() !== "other" ? ` (${servers.join(", ")})` : "");
  return [element("div", "fill", ...pieces), legend(parts.map(([kind, tokens]) => [kind, "■", label(kind, tokens)]))];
}

function chart(turns) {
  const { width, height, left, right, top, bottom } = CHART;
  const window = Math.max(...turns.map((turn) => turn.window));
  // A history many windows long would flatten what matters, so its line leaves at the top.
  const most = window * 1.25;
  const x = (at) => left + ((width - left - right) * at) / Math.max(1, turns.length - 1);
  const y = (tokens) => height - bottom - ((height - top - bottom) * Math.min(tokens, most)) / most;
  const line = (kind, points) => shape("polyline", { class: kind, points: points.join(" ") });
  const series = (kind, key) => line(kind, turns.flatMap((turn, at) => (
    key === "tokens" && turn.action === "refuse" ? [] : [[x(at), y(turn[key])]]
  )));
  const grid = [0, window / 2, window].flatMap((tokens) => [
    line("reserve", [[left, y(tokens)], [width - right, y(tokens)]]),
    shape("text", { x: left - 8, y: y(tokens) + 4, "text-anchor": "end" }, number(Math.round(tokens))),
  ]);
  const marks = turns.map((turn, at) => shape(
    "text",
    { class: `mark ${resultOf(turn)}`, x: x(at), y: y(turn.tokens) },
    MARKS[resultOf(turn)] ?? "·",
    shape("title", {}, `${number(turn.tokens)} tokens. ${whatAndWhy(turn)}`),
  ));
  const axis = shape("text", { x: width - right, y: height - 4, "text-anchor": "end" }, `last ${counted(turns.length, "turn")}`);
  const picture = shape(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Prompt size by turn" },
    ...grid, series("budget", "budget"), series("untrimmed", "untrimmed"), series("sent", "tokens"), ...marks, axis,
  );
  const lines = [["sent", "━", "prompt"], ["untrimmed", "┈", "client's history"], ["budget", "╌", "budget"]];
  return [
    element("div", "scroll", picture),
    legend([...lines, ...Object.entries(MARKS).map(([kind, sign]) => [kind, sign, kind])]),
  ];
}

function modelCard(model, requests) {
  const turns = requests.filter((request) => request.model === model.model && request.window).slice(-CHART.turns);
  const share = Math.round((100 * model.tokens) / model.window);
  const summary = `${number(model.tokens)} of ${number(model.window)} tokens (${share}%) · window from ${model.window_source}`;
  const heading = element("div", "heading", element("h2", "", model.model), element("p", "faint", summary));
  return element("section", "model", heading, ...fillBar(model), ...(turns.length > 1 ? chart(turns) : []));
}

function findingCard(finding) {
  const subject = finding.models.length ? `${finding.models.join(", ")}: ` : "";
  const text = element("p", "", element("b", "", subject), finding.message);
  return element("section", `finding ${finding.level}`, text, element("p", "faint", finding.fix));
}

function requestRow(request) {
  return element(
    "tr", "",
    element("td", "", new Date(request.time * 1000).toLocaleTimeString()),
    element("td", "", request.model),
    element("td", "", request.dialect + (request.profile ? ` (${request.profile})` : "")),
    element("td", "number", number(request.tokens)),
    element("td", "number", request.seconds.toFixed(1)),
    element("td", `result ${resultOf(request)}`, resultOf(request)),
    element("td", "", whatAndWhy(request)),
  );
}

function showHealth(text, down) {
  Object.assign(document.getElementById("health"), { textContent: text, className: down ? "down" : "" });
}

function show(status) {
  const up = status.ollama === "reachable";
  const ollama = up ? `Ollama ${status.ollama_version} at` : "Ollama can't be reached at";
  showHealth(`${ollama} ${status.upstream} · on overflow: ${status.on_overflow}`, !up);
  const empty = element("section", "faint", `No chats yet. Point a client at ${location.origin}.`);
  fill("findings", status.findings.map(findingCard));
  fill("models", status.models.length ? status.models.map((model) => modelCard(model, status.requests)) : [empty]);
  fill("requests", status.requests.slice(-SHOWN_REQUESTS).reverse().map(requestRow));
}

async function poll(shown) {
  let text = null;
  try {
    text = await (await fetch(new URL("/versus/status", location.origin))).text();
    // Drawing again would drop a selection or a tooltip.
    if (text !== shown) show(JSON.parse(text));
  } catch {
    showHealth("The proxy doesn't answer.", true);
  }
  setTimeout(poll, POLL_MILLISECONDS, text);
}

poll(null);
