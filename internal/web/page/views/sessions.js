// Who works on what: one card for each session.

import { endButton, sendButton } from '../actions.js';
import { h } from '../dom.js';
import { badge, claimBadge, claimTime, filterBox, howToBegin, more, note, nothingMatches, pathList, remarks, sessionLink } from '../parts.js';
import { address, route } from '../route.js';
import { ago, count, number } from '../words.js';

const claimLine = (claim, frame) =>
  h('li', { key: claim.id },
    claimBadge(claim),
    h('span.what', pathList(claim.paths), ' ', note(claim.note), ' ', h('span.faint', claimTime(claim))),
    endButton(claim, frame));

function workLine({ branch, paths, overlaps, notes = [] }) {
  const { items = [] } = paths;
  const edited = items.some(({ state }) => state === 'uncommitted');
  return h('li', { key: branch },
    badge('work', 'unlanded'),
    h('span.what',
      pathList({ items: [...new Set(items.map(({ path }) => path))], more: paths.more }),
      h('span.also', branch && ['on ', h('code', branch)], branch && edited && ', ', edited && 'not all committed'),
      notes.map((text) => h('span.also.faint', text)),
      overlaps.items && h('span.also', badge('overlap', 'overlaps'), ' ', overlaps.items.map((other, i) => [i > 0 && ', ', sessionLink(other)]),
        overlaps.more > 0 && ` and ${number(overlaps.more)} more`)));
}

function card(session, frame) {
  const [runtime, name] = session.address.split('/');
  const { claims, work } = session;
  const member = ['self', 'linked', 'away'].includes(session.runtime);
  const fact = (label, value) => value && h('div', h('dt', label), h('dd', value));
  return h('article.card', { key: session.address, 'aria-label': session.address },
    h('div.top',
      h('h2', h('span.faint', `${runtime}/`), name),
      !['self', 'linked'].includes(session.runtime) && badge('away', session.runtime),
      session.unread > 0 && badge('message', `${number(session.unread)} unread`),
      h('span.buttons', h('a.button', { href: address('timeline', { q: session.address }) }, 'History'), member && sendButton(session.address, frame))),
    session.task && h('p.task', session.task),
    h('dl.facts', fact('Host', session.host), fact('Branch', session.branch && h('code', session.branch)), fact('Active', session.last_active && ago(session.last_active))),
    h('ul.lines',
      claims.items?.map((claim) => claimLine(claim, frame)),
      claims.more > 0 && h('li', h('a.what', { href: address('tree', { q: session.address }) }, `and ${count(claims.more, 'more claim')}`)),
      work.items?.map(workLine),
      work.more > 0 && h('li', h('a.what', { href: address('tree', { q: session.address }) }, `and ${count(work.more, 'more branch', 'more branches')}`)),
      !claims.items && !work.items && h('li.faint', 'No claims.')));
}

function body({ sessions, notes }, frame) {
  const none = route().params.get('q') ? nothingMatches() : howToBegin('No sessions yet');
  return [
    sessions.items ? h('div.cards', sessions.items.map((session) => card(session, frame))) : none,
    more(sessions.more, 'sessions. Filter to find one.'),
    remarks(notes),
  ];
}

export default { name: 'sessions', title: 'Sessions', toolbar: () => filterBox('Filter by name, task or path'), body };
