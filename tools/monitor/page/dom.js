// Builds the page's elements. Data becomes only text nodes and attribute values, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function html(tag, className, ...children) {
  return fill(document.createElement(tag), className ? { class: className } : {}, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Sets the children of `parent`, unless they are unchanged, so that a text selection survives.
export function show(parent, ...children) {
  const fresh = fill(parent.cloneNode(), {}, children);
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}
