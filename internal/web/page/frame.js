// What surrounds every view: the header, the tabs, and the warning that the page is not live.

import { h } from './dom.js';
import { advice, badge, icon, remarks } from './parts.js';
import { address } from './route.js';
import { capital, count, number } from './words.js';

function standing(frame, trouble) {
  if (trouble || frame?.gone) return badge('error', 'not live');
  if (!frame) return null;
  if (frame.reason === 'paused') return badge('paused', 'links paused');
  if (frame.away > 0) return badge('away', `${count(frame.away, 'member')} away`);
  return badge('ok', frame.members > 1 ? `${number(frame.members)} members linked` : 'live, alone');
}

const outage = (title, cause) => h('div.outage', icon('error'), h('div', h('strong', title), h('p', advice(cause))));

/** Trouble is why `meshd ui` itself cannot be asked. */
export function page({ views, current, frame, trouble }, toolbar, content) {
  const stale = Boolean(trouble || frame?.gone);
  return [
    h('header', h('div.bar',
      h('div.brand', h('img', { src: 'icon.svg', alt: '' }), h('strong', 'meshd'), h('span.runtime', frame?.runtime)),
      h('nav', { 'aria-label': 'Views' }, views.map((view, i) =>
        h('a', { href: address(view.name), 'aria-current': view === current && 'page', 'aria-keyshortcuts': i + 1, title: `Press ${i + 1}` },
          view.title, view.name === 'attention' && frame?.needs > 0 && h('span.needs', number(frame.needs))))),
      h('div.standing', standing(frame, trouble)))),
    h('div.alerts', { role: 'alert' },
      trouble && outage('This page has lost its server, and shows what it last knew.', trouble),
      !trouble && frame?.gone && outage('The sidecar is gone. This page shows what it last knew, and recovers by itself.', `${capital(frame.gone)}.`)),
    h('main', { key: current.name, class: `${current.name}${stale ? ' stale' : ''}`, 'aria-busy': String(!content) },
      h('div.heading', h('h1', current.title), h('div.toolbar', toolbar)),
      remarks(frame?.notes),
      content ?? (!trouble && h('p.loading', 'Reading the mesh…'))),
  ];
}
