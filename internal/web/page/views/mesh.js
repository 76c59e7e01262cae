// The members and their links, as a picture and as tables.

import { forgetButton, linksButton } from '../actions.js';
import { h } from '../dom.js';
import { advice, badge, more, pathList, remarks, section, table } from '../parts.js';
import { ago, number } from '../words.js';
import { lag, picture } from './mesh-picture.js';

const memberBadge = ({ state }) => ({ self: badge('ok', 'this runtime'), linked: badge('ok', 'linked') })[state] ?? badge('away', state);

function memberRow(member, seats) {
  const seat = seats.get(member.name);
  return [
    member.name,
    [h('strong', member.name), ' ', seat && badge(seat === 'voting' ? 'voter' : 'warning', seat === 'voting' ? 'voter' : `voter, ${seat}`)],
    memberBadge(member),
    [member.via, member.last_heard && `last heard ${ago(member.last_heard)}`, member.refusal && h('p.faint', member.refusal)],
    lag(member) ? badge('waiting', lag(member)) : member.state === 'linked' && 'level',
    number(member.claims),
    member.version ? h('code', member.version) : h('span.faint', 'not known'),
    member.state === 'away' && forgetButton(member.name),
  ];
}

function linkRow(link) {
  const kind = { ready: 'ok', paused: 'paused', rejected: 'error' }[link.state] ?? 'waiting';
  return [`${link.kind} ${link.address} ${link.runtime}`, link.runtime, badge(kind, link.state), link.kind, link.address && h('code', link.address), link.error];
}

function locks({ voters, reachable, protected: scopes, warnings }) {
  if (voters.length === 0) return h('p.remark', advice('The mesh has no voters, so it grants no locks. `meshd voters` says how to name some.'));
  return section('Voters', h('div.card.plain',
    h('p', reachable ? badge('ok', 'locks can be granted') : badge('error', 'too few voters answer for a lock'), ' ', voters.map(({ name }) => name).join(', ')),
    scopes.length > 0 && h('p', 'Only locks can claim ', pathList({ items: scopes })),
    warnings?.map((warning) => h('p', badge('warning', 'warning'), ' ', advice(warning)))));
}

function body({ members, departed, links, voters, notes }) {
  const seats = new Map(voters?.voters.map(({ name, state }) => [name, state]));
  return [
    h('div.card.plain',
      picture(members, seats),
      members.length === 1 && h('p.alone', advice('This runtime is alone. `meshd invite` prints what another machine needs to join.'))),
    section('Members',
      table(['Runtime', 'State', 'Reached', 'Journals', 'Claims', 'Version', ''], [...members, ...(departed.items ?? [])].map((member) => memberRow(member, seats))),
      more(departed.more, 'that have departed')),
    voters && locks(voters),
    links.length > 0 && section('Links', table(['To', 'State', 'Kind', 'Address', 'Last error'], links.map(linkRow))),
    remarks(notes),
  ];
}

export default { name: 'mesh', title: 'Mesh', toolbar: (frame) => frame && linksButton(frame), body };
