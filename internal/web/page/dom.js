// Describes elements as plain objects, and brings the document up to such a description.
//
// An element that is described again is kept and changed in place, so focus, scroll and
// typed text survive an update. A string only ever becomes a text node, never markup.

const svgTags = new Set(['svg', 'g', 'path', 'circle', 'rect', 'line', 'text', 'title']);

// These characters would reorder or hide the text around them, so they are spelled out.
const unprintable = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

const descriptions = new WeakMap();

/**
 * Describes an element, as in h('a.button', {href}, 'Open'). Children may be nested in
 * arrays; those that are false, null or empty are left out. In a list that can change,
 * give each item a `key`. A property named like `onclick` is a handler, and `place` holds
 * styles that are worked out.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const props = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  const names = [...classes, props.class].filter(Boolean).join(' ');
  return { tag, props: { ...props, class: names || null }, children: rest };
}

/** Makes the children of an element what is described. */
export function patch(parent, ...children) {
  // A translator or an extension may have added nodes. They have no key, and so are removed.
  const unused = new Map([...parent.childNodes].map((node) => [descriptions.get(node)?.key ?? node, node]));
  const nodes = flatten(children, '').map((wanted) => {
    const node = unused.get(wanted.key) ?? create(wanted.tag);
    unused.delete(wanted.key);
    update(node, wanted);
    return node;
  });
  for (const node of unused.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // To move an element would take the focus from it, so the others are moved around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// A child without a key is known by its position, which counts those that are left out.
function flatten(children, within, found = [], keys = new Set()) {
  children.forEach((child, index) => {
    const position = `${within}.${index}`;
    if (Array.isArray(child)) {
      flatten(child, position, found, keys);
    } else if (child?.tag) {
      let key = `${child.tag} ${child.props.key == null ? position : `${within}:${child.props.key}`}`;
      if (keys.has(key)) key += position;
      keys.add(key);
      found.push({ ...child, key });
    } else if (child || child === 0) {
      found.push({ key: position, text: String(child).replace(unprintable, spellOut) });
    }
  });
  return found;
}

const spellOut = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

function create(tag) {
  if (!tag) return document.createTextNode('');
  return svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function update(node, wanted) {
  const before = descriptions.get(node)?.props ?? {};
  descriptions.set(node, wanted);
  if (!wanted.tag) {
    if (node.data !== wanted.text) node.data = wanted.text;
    return;
  }
  for (const name of Object.keys({ ...before, ...wanted.props })) {
    const value = wanted.props[name];
    if (name === 'place') {
      Object.assign(node.style, value);
    } else if (name.startsWith('on') || name === 'value' || name === 'checked') {
      if (node[name] !== value) node[name] = value;
    } else if (name !== 'key' && value !== before[name]) {
      if (value == null || value === false) node.removeAttribute(name);
      else node.setAttribute(name, value === true ? '' : String(value).replace(unprintable, spellOut));
    }
  }
  patch(node, ...wanted.children);
}
