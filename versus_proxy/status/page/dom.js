// Building and updating the page. Names come from clients, so all text goes in as text nodes, never as HTML.

const SVG = "http://www.w3.org/2000/svg";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's content security policy allows styles only through this interface.
    if (name === "style") node.style.cssText = value;
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function element(tag, attributes, ...children) {
  const given = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return filled(document.createElement(tag), given, children);
}

export function shape(tag, attributes, ...children) {
  return filled(document.createElementNS(SVG, tag), attributes, children);
}

// The same sentences go to a terminal, where commands stand between backticks.
export function withCode(text) {
  return text.split("`").map((piece, at) => (at % 2 ? element("code", "", piece) : piece));
}

// A button that turns one named part of the page on or off.
export function toggle(name, isOpen, className, ...children) {
  const attributes = { class: className, "data-toggle": name, "data-key": name, "aria-expanded": isOpen };
  return element("button", attributes, ...children);
}

// Makes the children of `live` equal to `wanted`. Nodes that stay are not touched, so focus, scroll and selection hold.
export function update(live, wanted) {
  const spare = Map.groupBy(live.childNodes, keyOf);
  const nodes = wanted.map((node) => {
    const existing = spare.get(keyOf(node))?.shift();
    return existing ? copied(node, existing) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = live.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else live.insertBefore(node, next);
  }
}

function keyOf(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function copied(source, target) {
  if (source.nodeType === Node.TEXT_NODE) {
    if (target.data !== source.data) target.data = source.data;
    return target;
  }
  for (const name of target.getAttributeNames()) {
    if (!source.hasAttribute(name)) target.removeAttribute(name);
  }
  const changed = [...source.attributes].filter(({ name, value }) => target.getAttribute(name) !== value);
  filled(target, Object.fromEntries(changed.map(({ name, value }) => [name, value])), []);
  update(target, [...source.childNodes]);
  return target;
}
