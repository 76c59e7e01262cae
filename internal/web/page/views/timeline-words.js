// Says in a sentence what an event, a claim's life or an offline stretch was.

import { h } from '../dom.js';
import { icon } from '../parts.js';
import { clock, duration, listed, millis, number, spaced } from '../words.js';

const pathsOf = (event) => listed({ items: event.paths, more: event.more_paths }) || event.claim;

const between = (from, to) => duration(millis(to ?? Date.now()) - millis(from));

const endings = {
  released: 'released', expired: 'let it expire', lost: 'lost it in a contest', withdrawn: 'gave up', session_closed: 'closed its session', lapsed: 'let it lapse',
  handed_over: 'handed it over',
};

export function spanWords(span) {
  const ending = span.by ? `was ${span.reason === 'broken' ? 'broken' : 'released'} by ${span.by}` : endings[span.reason] ?? spaced(span.reason ?? '');
  const steps = [
    span.waited && `${span.granted || span.ended ? 'waited' : 'has waited'} ${between(span.began, span.granted ?? span.ended)}`,
    span.granted && `${span.ended ? 'held' : 'has held'} it for ${between(span.granted, span.ended)} from ${clock(span.granted)}`,
    span.ended && `${ending} at ${clock(span.ended)}`,
  ];
  const late = span.heard ? `, and the others heard of it ${between(span.ended, span.heard)} later` : ', and the others have yet to hear of it';
  return `${listed(span.paths) || span.id}: ${span.owner} ${steps.filter(Boolean).join(', ')}.` +
    (span.late ? ` It was offline then${late}.` : '') + (span.note ? ` “${span.note}”` : '');
}

export const stretchWords = ({ runtime, from, to, paused }) =>
  `${runtime} ${paused ? 'had its links paused' : 'was out of reach'} from ${clock(from)} ${to ? `to ${clock(to)}` : 'on'} (${between(from, to)}).`;

function refusalParts(event, who, what) {
  const times = event.count > 1 ? ` ${number(event.count)} times` : '';
  if (!event.paths) return [`${event.runtime} refused requests${times}, too many to list`];
  const cause = event.in_the_way ? `${event.in_the_way.join(', ')} in the way` : spaced(event.why ?? event.reason);
  return [who, ' was refused ', what, `${times}: ${cause}`, event.via ? ` (${event.via})` : ''];
}

const ownerOf = (event) => (event.session ? `${event.runtime}/${event.session}` : event.runtime);

export const refusalWords = (event) => `${clock(event.at)}: ${refusalParts(event, ownerOf(event), pathsOf(event)).join('')}.`;

function releaseParts(event, who, what) {
  if (event.reason === 'handed_over') return [who, ' handed ', what, ' over'];
  if (event.by && event.reason !== 'broken') return [h('strong', event.by.includes('/') ? event.by : `${event.runtime}/${event.by}`), ' released ', what, ' of ', who];
  if (event.reason === 'withdrawn') return [who, ' stopped waiting for ', what];
  return event.reason === 'released' ? [who, ' released ', what] : [who, ' no longer holds ', what, ` (${spaced(event.reason)})`];
}

function describe(event) {
  const who = h('strong', ownerOf(event));
  const what = h('code', pathsOf(event));
  switch (event.kind) {
    case 'claim_acquired': return ['waiting', who, ' began to wait for ', what];
    case 'claim_held': return ['held', who, ' claimed ', what, event.unseen_by && `, unseen by ${event.unseen_by.join(', ')}`];
    case 'claim_released': return ['ok', releaseParts(event, who, what)];
    case 'claim_broken': return ['refused', h('strong', event.by), ' broke ', what, ' of ', who, ' ', h('q.note', event.note)];
    case 'claim_offered': return ['message', who, ' offered ', what, ' to ', h('strong', event.to), ' ', event.note && h('q.note', event.note)];
    case 'claim_offer_ended': return ['other', who, ' no longer offers ', what, ` (${spaced(event.reason)})`];
    case 'claim_accepted': return ['ok', who, ' accepted the offer of ', what];
    case 'claim_voided': return ['refused', h('strong', event.by), ' broke ', what, ' of ', h('strong', event.holder), ' ', h('q.note', event.note)];
    case 'claim_refused': return ['refused', refusalParts(event, who, what)];
    case 'message_sent': return ['message', who, ' wrote to ', h('strong', event.to), ' ', h('q.note', event.body)];
    case 'links_paused': return ['paused', who, ' paused its links'];
    case 'links_resumed': return ['ok', who, ' resumed its links'];
    case 'runtime_forgotten': return ['away', who, ' forgot ', h('strong', event.peer)];
    case 'runtime_admitted': return ['ok', h('strong', event.peer), ' was admitted by ', h('strong', event.by)];
    case 'runtime_expelled': return ['away', who, ' expelled ', h('strong', event.peer)];
    case 'admin_added': return ['other', who, ' made ', h('strong', event.peer), ' an admin'];
    case 'admin_removed': return ['other', who, ' removed the admin ', h('strong', event.peer)];
    case 'runtime_started': return ['other', who, ' started'];
    case 'runtime_left': return ['away', who, ' left the mesh'];
    default: return ['other', who, `: ${spaced(event.kind)} `, pathsOf(event) && what, ' ', event.note && h('q.note', event.note)];
  }
}

export function eventLine(event) {
  const [kind, ...sentence] = describe(event);
  return h('li', { key: `${event.runtime} ${event.stamp}`, class: kind }, h('time', { datetime: event.at }, clock(event.at)), icon(kind), h('span', sentence));
}
