// The repository as an outline, marked with who holds, waits for and has changed each path.

import { endButton } from '../actions.js';
import { h } from '../dom.js';
import { badge, choice, claimBadge, claimTime, filterBox, howToBegin, icon, note, nothingMatches, remarks, sessionLink } from '../parts.js';
import { address, adjust, route } from '../route.js';
import { listed, number } from '../words.js';

function toggle(row) {
  adjust((params) => {
    params.delete(row.open ? 'open' : 'shut', row.path);
    params.append(row.open ? 'shut' : 'open', row.path);
  });
}

function tally(below) {
  const kinds = [['contested', 'contested', 'contested'], ['waiting', 'waiting', 'waiting'], ['held', 'held', 'held'], ['overlaps', 'overlap', 'overlapping'], ['changed', 'work', 'unlanded']];
  const shown = kinds.filter(([field]) => below[field]);
  return shown.length > 0 && h('li', h('span.what', shown.map(([field, kind, word]) => badge(kind, `${number(below[field])} ${word}`)), h('span.faint', 'inside')));
}

const marks = ({ claims, changes, covering, below, open }, frame) =>
  h('ul.marks',
    claims.items?.map((claim) => h('li', { key: claim.id },
      h('span.what', claimBadge(claim), sessionLink(claim.owner), note(claim.note), h('span.faint', claimTime(claim))), endButton(claim, frame))),
    claims.more > 0 && h('li.faint', `and ${number(claims.more)} more claims`),
    changes.items?.map((change) => h('li',
      h('span.what', change.overlaps ? badge('overlap', 'overlap') : badge('work', 'unlanded'), sessionLink(change.session),
        h('span.faint', change.state, change.branch && ` on ${change.branch}`)))),
    changes.more > 0 && h('li.faint', `and ${number(changes.more)} more changes`),
    covering.items?.map((claim) => h('li.faint', h('span', `${claim.mode === 'exclusive' ? 'held' : claim.mode} by ${claim.owner}, which claims `, h('code', listed(claim.paths))))),
    below && !open && tally(below));

const indent = (depth) => ({ paddingLeft: `${Math.min(depth, 10) * 1.1}rem` });

function line(row, frame) {
  const name = row.below
    ? h('button.directory', { 'aria-expanded': String(Boolean(row.open)), onclick: () => toggle(row) }, icon('fold'), h('span', `${row.name}/`))
    : h('a.file', { href: address('timeline', { by: 'path', q: row.path }), title: 'Show its history' }, row.name === '.' ? '. (everything)' : row.name);
  return h('li.row', { key: row.path }, h('div.name', { place: indent(row.depth) }, name), marks(row, frame));
}

// What a directory leaves out is said after its last row.
function lines(rows, frame) {
  const unfinished = [];
  return rows.flatMap((row, i) => {
    const out = [line(row, frame)];
    if (row.hidden) unfinished.push(row);
    while (unfinished.length > 0 && unfinished.at(-1).depth >= (rows[i + 1]?.depth ?? 0)) {
      const { path, depth, hidden } = unfinished.pop();
      out.push(h('li.row.faint', { key: `${path}/` }, h('div.name', { place: indent(depth + 2) }, `and ${number(hidden)} more; filter to find one`)));
    }
    return out;
  });
}

function body({ rows, cut, notes }, frame) {
  const none = route().params.get('q') ? nothingMatches() : howToBegin('No path is claimed or changed');
  return [
    rows ? h('ul.card.outline', lines(rows, frame)) : none,
    cut && h('p.more', 'The tree goes on. Filter it, or close some directories.'),
    remarks(notes),
  ];
}

const toolbar = () => [choice('Paths', 'all', [['', 'In use'], ['1', 'All files']]), filterBox('Filter by path, session or note')];

export default { name: 'tree', title: 'Repository', toolbar, body };
