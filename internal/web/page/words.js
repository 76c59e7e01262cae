// Puts numbers and times into words. A time is an RFC 3339 string, or milliseconds.

export const millis = (time) => new Date(time).getTime();

// Intl would do this and the clock below, but it is slow to start.
export const number = (n) => String(n).replace(/\B(?=(\d{3})+$)/g, ',');

/** As in "1 claim" and "2 claims". */
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

/** A length of time in its two largest units, as in "4m 10s". */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const parts = [[Math.floor(seconds / 86400), 'd'], [Math.floor(seconds / 3600) % 24, 'h'], [Math.floor(seconds / 60) % 60, 'm'], [seconds % 60, 's']];
  const first = parts.findIndex(([n]) => n > 0);
  return first < 0 ? '0s' : parts.slice(first, first + 2).filter(([n]) => n > 0).map((part) => part.join('')).join(' ');
}

/** A length of time in its largest unit alone, which changes less often. */
export const roughly = (milliseconds) => duration(milliseconds).split(' ')[0];

export const since = (time) => duration(Date.now() - millis(time));

export const ago = (time) => (Date.now() - millis(time) < 2000 ? 'just now' : `${roughly(Date.now() - millis(time))} ago`);

/** The local time, with the day unless that is today. */
export function clock(time, withSeconds = true) {
  const at = new Date(time);
  const date = at.toDateString();
  const day = date === new Date().toDateString() ? '' : date.slice(4, 11);
  return day + at.toTimeString().slice(0, withSeconds ? 8 : 5);
}

/** Turns a code such as session_closed into words. */
export const spaced = (code) => code.replaceAll('_', ' ');

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Names the start of a list from the server, and counts the rest. */
export const listed = ({ items = [], more }) => items.join(', ') + (more ? ` and ${number(more)} more` : '');
