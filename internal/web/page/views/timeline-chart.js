// Draws lanes of claims along a time axis that ends now.

import { h } from '../dom.js';
import { icon } from '../parts.js';
import { route, set } from '../route.js';
import { clock, listed, millis, number } from '../words.js';
import { refusalWords, spanWords, stretchWords } from './timeline-words.js';

const tickSteps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800].map((seconds) => seconds * 1000);
// Claims of one lane that run at the same time lie on tracks below each other.
const maxTracks = 6;

// The axis begins with the first thing to show, so that a short story fills the width.
function axisOf(lanes, length) {
  const end = Date.now();
  const starts = lanes.flatMap(({ spans, refusals }) => [...(spans.items ?? []).map(({ began }) => began), ...(refusals.items ?? []).map(({ at }) => at)]);
  const extent = Math.min(length, Math.max(5000, 1.03 * (end - Math.min(...starts.map(millis)))));
  const percent = (time) => Math.min(100, Math.max(0, 100 - (100 * (end - millis(time ?? end))) / extent));
  const step = tickSteps.find((each) => extent / each <= Math.max(2, innerWidth / 190)) ?? tickSteps.at(-1);
  const zone = new Date().getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let at = Math.ceil((end - extent - zone) / step) * step + zone; at < end; at += step) ticks.push(at);
  return {
    percent, ticks, withSeconds: step < 60_000,
    stretch: (from, to) => ({ left: `${percent(from)}%`, width: `${percent(to) - percent(from)}%` }),
  };
}

const lastOf = (span) => (span.late ? span.heard : span.ended);

function onTracks(spans, axis) {
  const tracks = [];
  let left = 0;
  for (const span of spans) {
    // The newest come first, so a span fits on a track if it ends before that track's earliest begins.
    const track = tracks.find((others) => axis.percent(lastOf(span)) <= axis.percent(others.at(-1).began));
    if (track) track.push(span);
    else if (tracks.length < maxTracks) tracks.push([span]);
    else left++;
  }
  return { tracks: tracks.reverse(), left };
}

// Each mark is a button, so that its words can be had by touch and by keyboard as well.
function mark(kind, id, words, place, ...content) {
  const picked = route().params.get('pick') === id;
  return h('button.mark', { key: id, class: kind, place, title: words, 'aria-label': words, 'aria-pressed': String(picked), onclick: () => set('pick', picked ? '' : id) }, content);
}

function bar(span, axis, byPath) {
  const label = byPath ? span.owner : listed(span.paths);
  const part = (kind, from, to, text) => h('span', { class: kind, place: { flexGrow: Math.max(1, 100 * (axis.percent(to) - axis.percent(from))) } }, h('span', text));
  return mark('span', span.id, spanWords(span), axis.stretch(span.began, lastOf(span)),
    span.waited && part('waiting', span.began, span.granted ?? span.ended, `waits: ${label}`),
    span.granted && part('held', span.granted, span.ended, label),
    span.late && part('late', span.ended, span.heard, 'released, not yet heard'));
}

const refusalID = (event) => `${event.runtime}-${event.stamp}`;

function laneRow({ name, spans, refusals, offline = [] }, axis, byPath) {
  const { tracks, left } = onTracks(spans.items ?? [], axis);
  const hidden = left + (spans.more ?? 0) + (refusals.more ?? 0);
  return h('div.lane', { key: name, role: 'group', 'aria-label': name },
    h('div.name', h(byPath ? 'code' : 'strong', name), hidden > 0 && h('span.faint', ` ${number(hidden)} more not drawn`)),
    h('div.plot',
      axis.ticks.map((at) => h('span.rule', { place: { left: `${axis.percent(at)}%` } })),
      offline.map((stretch) => h('span.offline', { place: axis.stretch(stretch.from, stretch.to), title: stretchWords(stretch) }, `${stretch.runtime} offline`)),
      offline.length > 0 && h('div.track.caption'),
      tracks.map((track, i) => h('div.track', { key: i }, track.toReversed().map((span) => bar(span, axis, byPath)))),
      refusals.items && h('div.track', refusals.items.toReversed().map((event) =>
        mark('refusal', refusalID(event), refusalWords(event), { left: `${axis.percent(event.at)}%` }, icon('refused'))))));
}

function pickedWords(lanes) {
  const id = route().params.get('pick');
  const span = lanes.flatMap(({ spans }) => spans.items ?? []).find((each) => each.id === id);
  const refusal = lanes.flatMap(({ refusals }) => refusals.items ?? []).find((event) => refusalID(event) === id);
  return (span && spanWords(span)) ?? (refusal && refusalWords(refusal));
}

/** Length is the longest time to show, in milliseconds. */
export function chart(lanes, length, byPath) {
  const axis = axisOf(lanes, length);
  const picked = pickedWords(lanes);
  const key = (kind, text) => h('li', h('span.swatch', { class: kind }), text);
  return h('div.card.chart',
    h('div.lane.axis', { 'aria-hidden': 'true' }, h('div.name'), h('div.plot',
      axis.ticks.filter((at) => axis.percent(at) < 100 - 9000 / innerWidth).map((at) => h('span', { place: { left: `${axis.percent(at)}%` } }, clock(at, axis.withSeconds))),
      h('span.now', 'now'))),
    lanes.map((lane) => laneRow(lane, axis, byPath)),
    h('div.foot',
      picked && h('p.picked', picked),
      h('ul.legend', key('held', 'held'), key('waiting', 'waiting'), h('li.refused', icon('refused'), 'refused'), key('offline', 'offline'), key('late', 'late release'),
        h('li', 'Choose a mark to read its story.'))));
}
