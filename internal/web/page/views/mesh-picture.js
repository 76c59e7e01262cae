// Draws the mesh as this runtime sees it: the members, and the way by which each is reached.

import { h } from '../dom.js';
import { count, number } from '../words.js';

// With more members than this there is room for their names alone.
const few = 7;

/** Says how far a member and this runtime are from having each other's entries. */
export const lag = ({ behind, missing }) =>
  [behind > 0 && `${number(behind)} behind`, missing > 0 && `${number(missing)} to fetch`].filter(Boolean).join(', ');

// The hub is drawn like a member. No runtime can have its name.
const hub = { name: '(hub)', via: 'direct' };

/** Returns this runtime's place, with those that are reached through each place as its `next`. */
function ways(members) {
  const all = members.some(({ via }) => via === 'hub') ? [...members, hub] : members;
  const places = new Map(all.map((member) => [member.name, { member, next: [] }]));
  const self = [...places.values()].find(({ member }) => member.state === 'self');
  const through = ({ via }) => places.get(via === 'hub' ? hub.name : via?.match(/^relay (.+)/)?.[1]);
  for (const place of places.values()) {
    if (place === self) continue;
    const before = through(place.member);
    place.from = before && !before.member.via?.startsWith('relay') ? before : self;
    place.from.next.push(place);
  }
  return self;
}

const inOrder = (place) => [place, ...place.next.flatMap(inOrder)];

// A few members stand in columns, by the number of steps that lead to them.
function inColumns(self) {
  const rowHeight = 116;
  const depthOf = (place) => 1 + Math.max(0, ...place.next.map(depthOf));
  const width = Math.min(280 * depthOf(self), document.documentElement.clientWidth - 64);
  let rows = 0;
  const put = (place, column) => {
    place.next.forEach((next) => put(next, column + 1));
    place.x = (width * (column + 0.5)) / depthOf(self);
    place.y = place.next.length > 0 ? (place.next[0].y + place.next.at(-1).y) / 2 : 34 + rowHeight * rows++;
  };
  put(self, 0);
  return { width, viewBox: `0 0 ${width} ${rowHeight * rows + 6}` };
}

// Many stand in a ring, around the one that has the most links.
function inRing(self) {
  const links = (place) => place.next.length + (place.from ? 1 : 0);
  const middle = inOrder(self).reduce((most, place) => (links(place) > links(most) ? place : most));
  const ring = inOrder(self).filter((place) => place !== middle);
  const radius = Math.max(150, 3.6 * ring.length);
  Object.assign(middle, { x: 0, y: 0 });
  ring.forEach((place, i) => {
    place.angle = Math.PI + (2 * Math.PI * i) / ring.length;
    // One that others are reached through stands further in, or its lines would lie along the ring.
    const out = links(place) > 1 ? 0.7 * radius : radius;
    Object.assign(place, { x: out * Math.cos(place.angle), y: out * Math.sin(place.angle) });
  });
  const longest = Math.max(...ring.map(({ member }) => spokeText(member).length));
  const reach = radius + 24 + 7 * longest;
  return { width: 2 * reach, viewBox: `${-reach} ${-reach} ${2 * reach} ${2 * reach}` };
}

const short = (text, letters) => (text.length > letters ? `${text.slice(0, letters - 1)}…` : text);

function spokeText(member) {
  const state = { self: 'here', away: 'away' }[member.state] ?? (lag(member) && 'lags');
  return short(member.name, 16) + (state && ` (${state})`);
}

function node({ member, x, y, angle }, voter) {
  const at = { key: member.name, transform: `translate(${x} ${y})` };
  if (member === hub) return h('g.hub', at, h('rect', { x: -21, y: -12, width: 42, height: 24, rx: 5 }), h('text', { y: 4 }, 'hub'));
  const state = [member.state === 'self' ? 'this runtime' : member.state, lag(member), voter && 'voter'].filter(Boolean).join(' · ');
  const onRing = angle !== undefined;
  const radius = onRing ? 7 : 19;
  const flipped = Math.cos(angle) < 0;
  return h('g.member', { ...at, class: `${member.state}${lag(member) && ' lags'}` },
    h('title', [member.name, state, member.version, count(member.claims, 'claim')].filter(Boolean).join(' · ')),
    voter && h('circle.seat', { r: radius + 4 }),
    h('circle', { r: radius }),
    onRing
      ? h('text.spoke', { class: flipped && 'flipped', transform: `rotate(${(angle * 180) / Math.PI + (flipped ? 180 : 0)})`, x: flipped ? -15 : 15, y: 4 }, spokeText(member))
      : [
        h('text.claims', { y: 4.5 }, member.claims > 999 ? `${Math.floor(member.claims / 1000)}k` : member.claims),
        h('text.name', { y: 39 }, short(member.name, 20)),
        h('text.detail', { y: 54 }, state),
        h('text.detail', { y: 68 }, short(member.version ?? '', 18)),
      ]);
}

const line = (from, to, kind) => h('line', { class: kind, x1: from.x, y1: from.y, x2: to.x, y2: to.y });

const wayTo = (place) => line(place.from, place, place.member.state === 'away' ? 'away' : place.member.via?.startsWith('relay') && 'relayed');

const key = (kind, text) => h('li', h('svg.sample', { viewBox: '0 0 28 10', 'aria-hidden': 'true' }, line({ x: 0, y: 5 }, { x: 28, y: 5 }, kind)), text);

/** Seats holds the names of the voters. */
export function picture(members, seats) {
  const self = ways(members);
  if (!self) return null;
  const frame = members.length > few ? inRing(self) : inColumns(self);
  const places = inOrder(self);
  return [
    h('svg.picture', { ...frame, role: 'img', 'aria-label': `${count(members.length, 'member')}, as the table below lists them` },
      places.slice(1).map(wayTo), places.map((place) => node(place, seats.has(place.member.name)))),
    members.length > 1 && h('ul.legend', key(null, 'linked'), key('relayed', 'through a neighbour'), key('away', 'away'),
      h('li', 'A number counts claims.', seats.size > 0 && ' A second ring marks a voter.')),
  ];
}
