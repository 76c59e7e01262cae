// What needs a person: findings, contests, waits, overlapping work and answers.

import { endButton, forgetButton, linksButton, readButton, sendButton } from '../actions.js';
import { h } from '../dom.js';
import { advice, badge, claimBadge, claimTime, empty, howToBegin, icon, more, note, pathList, remarks, section, sessionLink } from '../parts.js';
import { address } from '../route.js';
import { ago, capital, number, since } from '../words.js';

function totals(frame) {
  const total = (n, one, many, view) => h('a.total', { href: address(view) }, h('strong', number(n)), n === 1 ? one : many);
  return h('div.totals',
    total(frame.sessions, 'session', 'sessions', 'sessions'),
    total(frame.held, 'claim held', 'claims held', 'tree'),
    total(frame.waiting, 'claim waiting', 'claims waiting', 'timeline'),
    total(frame.work, 'piece of unlanded work', 'pieces of unlanded work', 'tree'),
    total(frame.members, 'member', 'members', 'mesh'));
}

const need = (key, label, text, buttons) => h('div.need', { key }, h('div.label', label), h('div.text', text), h('div.buttons', buttons));

function finding(f, frame) {
  const paused = frame.reason === 'paused';
  return need(`${f.code} ${f.runtime}`, badge(f.severity, f.severity),
    [h('p', f.message), h('p.remedy', advice(f.remedy), ' ', h('span.code', f.code))],
    [
      paused && f.code === 'no_link' && linksButton(frame),
      !paused && f.code === 'member_away' && !f.more && forgetButton(f.runtime),
    ]);
}

const party = (claim, frame) =>
  h('li', { key: claim.id },
    h('span.claim', claimBadge(claim), sessionLink(claim.owner), pathList(claim.paths), note(claim.note), h('span.faint', claimTime(claim))),
    h('span.buttons', sendButton(claim.owner, frame), endButton(claim, frame)));

const contest = ([one, other], frame) =>
  need(`${one.id} ${other.id}`, badge('contested', 'contest'), [
    h('p', sessionLink(one.owner), ' and ', sessionLink(other.owner), ' hold the same paths. One loses them once their runtimes hear each other.'),
    h('ul.parties', party(one, frame), party(other, frame)),
  ]);

function wait({ waiter, blockers, unsure }, frame) {
  const { items = [] } = blockers;
  const unblocked = waiter.ticket ? 'Nobody holds a slot. It waits for members, or for a claim of the whole name.' : 'No claim is in its way. It waits for members to confirm it.';
  const nobody = unsure ? 'Its patterns are too costly to say who is in its way.' : unblocked;
  return need(waiter.id, badge('waiting', waiter.since ? since(waiter.since) : 'waiting'), [
    h('p', sessionLink(waiter.owner), ' waits for ', pathList(waiter.paths), ' ', note(waiter.note), items.length > 0 && ' behind:'),
    items.length > 0 ? h('ul.parties', items.map((claim) => party(claim, frame))) : h('p.remedy', nobody),
    more(blockers.more, unsure ? 'at least' : 'in its way'),
  ]);
}

function overlap({ sessions, branches, paths, merge }, frame) {
  const side = (i) => [sessionLink(sessions[i]), branches[i] && [' on ', h('code', branches[i])]];
  return need([...sessions, ...branches].join(' '), merge ? badge('error', 'conflict') : badge('overlap', 'overlap'),
    [
      h('p', side(0), ' and ', side(1), ' have both changed ', pathList(paths)),
      h('p.remedy', merge ? 'Git cannot merge the two.' : 'They may not merge.', ' Have one land first, and the other build on it.'),
    ],
    [...new Set(sessions)].map((to) => sendButton(to, frame, `Message ${to}`, null)));
}

const message = (m, frame) =>
  need(m.id, badge('message', ago(m.sent_at)),
    [h('p', m.notice ? `From the sidecar of ${m.from}` : ['From ', sessionLink(m.from)]), h('p.body', m.body)],
    [!m.notice && sendButton(m.from, frame, 'Answer'), readButton(m)]);

function body(view, frame) {
  const group = (title, { items = [], more: rest }, show) =>
    items.length > 0 && section(capital(title), h('div.card', items.map((item) => show(item, frame))), more(rest, title));
  const unused = frame.sessions + frame.held + frame.waiting + frame.work === 0;
  return [
    remarks(view.notes),
    group('findings', { items: view.findings }, finding),
    group('contests', view.contests, contest),
    group('waits', view.waits, wait),
    group('overlapping work', view.overlaps, overlap),
    group('messages for you', { items: view.inbox }, message),
    frame.needs === 0 && !unused && empty([icon('ok'), ' Nothing needs you'], h('p', 'Doctor finds nothing wrong, nobody waits, and no path is contested.')),
    unused ? howToBegin('Nobody works here yet') : section('In the mesh', totals(frame)),
  ];
}

export default { name: 'attention', title: 'Attention', body };
