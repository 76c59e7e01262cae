// What happened: a chart of claims, the paths that were most in demand, and the events in words.

import { h } from '../dom.js';
import { choice, empty, filterBox, howToBegin, more, nothingMatches, remarks, section, table } from '../parts.js';
import { address, route } from '../route.js';
import { clock, duration, number, spaced } from '../words.js';
import { chart } from './timeline-chart.js';
import { eventLine } from './timeline-words.js';

const minute = 60_000;
// The empty value is the server's default.
const ranges = [['5m', '5m', 5 * minute], ['', '1h', 60 * minute], ['24h', '24h', 1440 * minute], ['7d', '7d', 7 * 1440 * minute]];

function contendedRow({ path, refusals, waits, waited, waiting }) {
  const link = h('a.path', { href: address('timeline', { ...Object.fromEntries(route().params), by: 'path', q: path }) }, path);
  const time = [waited > 0 && duration(waited * 1000), waiting > 0 && `${number(waiting)} still waiting`].filter(Boolean).join(', and ');
  return [path, link, number(refusals), number(waits), time];
}

const causes = { trimmed: 'it was trimmed', new_epoch: 'its journal began anew', departed: 'that runtime has departed' };

const limits = ({ loading, problem, from, gaps = [] }) => remarks([
  route().params.has('q') && 'The filter looks for its words in the first 8 paths of a claim. `meshd log PATH` also finds the claims of directories and patterns.',
  problem,
  loading ? 'Reading earlier history…' : from && `This page has the history from ${clock(from)} on. \`meshd log\` reads further back.`,
  ...gaps.slice(0, 5).map(({ runtime, before, cause }) => `The history of ${runtime}${before ? ` before ${clock(before)}` : ''} is missing: ${causes[cause] ?? spaced(cause)}.`),
  gaps.length > 5 && `So is that of ${number(gaps.length - 5)} more runtimes.`,
]);

function body(view, frame) {
  const { params } = route();
  const [, label, length] = ranges.find(([value]) => value === params.get('range')) ?? ranges[1];
  const { lanes, contended, events } = view;
  const quiet = frame.sessions > 0 ? empty(`No claims in the last ${label}`, h('p', 'Choose a longer time to look further back.')) : howToBegin(`No claims in the last ${label}`);
  return [
    limits(view),
    lanes.items ? chart(lanes.items, length, params.get('by') === 'path') : !view.loading && (params.get('q') ? nothingMatches() : quiet),
    more(lanes.more, 'lanes, with no more waits and refusals than these. Filter to find one.'),
    contended && section('Most contended paths', table(['Path', 'Refusals', 'Waits', 'Time waited'], contended.map(contendedRow))),
    events.items && section('Latest events', h('ol.card.events', events.items.map(eventLine)), more(events.more, 'events')),
  ];
}

const toolbar = () => [
  choice('Lanes', 'by', [['', 'By session'], ['path', 'By path']]),
  choice('Time', 'range', ranges),
  filterBox('Filter by session or path'),
];

export default { name: 'timeline', title: 'Timeline', toolbar, body };
