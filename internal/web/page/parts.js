// The small pieces that several views are made of.

import { h } from './dom.js';
import { address, route, set } from './route.js';
import { ago, millis, number, roughly, since } from './words.js';

const ring = 'M8 2.25a5.75 5.75 0 1 0 0 11.5a5.75 5.75 0 1 0 0-11.5';
const icons = {
  held: 'M3.5 7.25h9v6.25h-9zM5.5 7.25V5a2.5 2.5 0 0 1 5 0v2.25',
  waiting: `${ring}M8 5v3.25l2 1.25`,
  contested: 'M9 1.75 3.5 9H8l-1 5.25L12.5 7H8z',
  lapsed: `${ring}M4 12l8-8`,
  away: `${ring}M4 12l8-8`,
  work: 'M2.75 13.25l.75-3.25L11 2.5 13.5 5 6 12.5z',
  overlap: 'M2.5 2.5h7.5V10H2.5zM6 6h7.5v7.5H6z',
  error: `${ring}M6 6l4 4M10 6l-4 4`,
  warning: 'M8 2.25 14.25 13.25H1.75zM8 6.75v2.75M8 11.4v.1',
  ok: `${ring}M5.5 8.25 7.25 10l3.25-3.75`,
  paused: 'M5.5 3.5v9M10.5 3.5v9',
  refused: 'M4 4l8 8M12 4l-8 8',
  message: 'M2 3.75h12v8.5H2zM2 4.5 8 9l6-4.5',
  voter: 'M3 8.5 6.5 12 13 4.5',
  fold: 'M6 3.5 10.5 8 6 12.5',
};

export const icon = (name) => h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('path', { d: icons[name] ?? ring }));

/** A state is always told by a shape and a word, and not by its colour alone. */
export const badge = (kind, ...words) => h('span.badge', { class: kind }, icon(kind), h('span', words));

export const sessionLink = (name) => h('a.session', { href: address('sessions', { q: name }) }, name);

export const pathLink = (path) => h('a.path', { href: address('tree', { q: path }) }, path);

export const pathList = ({ items = [], more }) =>
  h('span.paths', items.map((path, i) => [i > 0 && ', ', pathLink(path)]), more > 0 && ` and ${number(more)} more`);

export const note = (text) => text && h('q.note', text);

/** Sets the parts of meshd's own advice that stand between backticks as code. */
export const advice = (text) => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

export const remarks = (texts = []) => texts.filter(Boolean).map((text) => h('p.remark', advice(text)));

export const more = (n, what) => n > 0 && h('p.more', `and ${number(n)} more ${what}`);

export function claimBadge(claim) {
  if (claim.ticket) return badge('waiting', 'waiting');
  return badge(claim.state, claim.state, claim.mode !== 'exclusive' && `, ${claim.mode}`, claim.broken_by && ', broken', claim.offered_to && ', offered');
}

/** Says how long a claim has waited, or when its lease ends. */
export function claimTime(claim) {
  const left = millis(claim.expires_at) - Date.now();
  if (claim.state === 'waiting' || claim.ticket) return claim.since && `for ${since(claim.since)}`;
  if (claim.state === 'lapsed' && claim.broken_by) return `broken by ${claim.broken_by}`;
  const offer = claim.offered_to ? `, offered to ${claim.offered_to}` : '';
  return left > 0 ? `${roughly(left)} left${offer}` : `ran out ${ago(claim.expires_at)}`;
}

export const section = (title, ...content) => h('section', { key: title }, h('h2', title), content);

export const empty = (title, ...content) => h('div.empty', h('h2', title), content);

export const nothingMatches = () => empty('Nothing matches', h('p', h('button', { onclick: () => set('q', '') }, 'Clear the filter')));

export const filterBox = (label) =>
  h('input.filter', {
    type: 'search', id: 'filter', placeholder: label, 'aria-label': label, 'aria-keyshortcuts': '/', autocomplete: 'off', spellcheck: 'false', maxlength: 1024,
    value: route().params.get('q') ?? '', oninput: (event) => set('q', event.target.value),
  });

/** Buttons that choose one value of a setting. The empty value is its default. */
export function choice(label, name, options) {
  const chosen = route().params.get(name) ?? '';
  return h('div.choice', { role: 'group', 'aria-label': label },
    options.map(([value, text]) => h('button', { 'aria-pressed': String(value === chosen), onclick: () => set(name, value) }, text)));
}

/** What an empty view says. */
export const howToBegin = (title) =>
  empty(title,
    h('p', 'Run one of these in your clone, and this page fills by itself.'),
    h('dl.steps', [
      ['meshd init', 'has your coding agents claim each file that they edit'],
      ['meshd claim src --note "my task"', 'claims a path by hand'],
      ['meshd invite', 'lets another machine join'],
    ].map(([command, effect]) => [h('dt', h('code', command)), h('dd', effect)])));

/** A table that becomes a list of labelled lines in a narrow window. A row is a key and its cells. */
export const table = (headings, rows) =>
  h('div.card', h('table',
    h('thead', h('tr', headings.map((heading) => h('th', { scope: 'col' }, heading)))),
    h('tbody', rows.map(([key, ...cells]) => h('tr', { key }, cells.map((cell, i) => h('td', { 'data-label': headings[i] }, cell)))))));
