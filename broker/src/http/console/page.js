// All text reaches the page as text nodes, so nothing in a message can become markup.

/**
 * @typedef {{address: string, voter: boolean, lagBytes?: number, shortOfRoom?: boolean}} Replica
 * @typedef {{revision: string, delays: string[], retryDelays: string[], pending: number[]}} Levels
 * @typedef {{capacityBytes: number, usedBytes: number, headroomBytes: number, liveBytes?: number}} Disk
 * @typedef {{leader: string, replicas: Replica[], levels: Levels, disk: Disk, lateness: [number | null, number][]}} Lead
 * @typedef {{lead: Lead, pending: number, overdue: number, lateMs: number}} Overview
 * @typedef {{name: string, error?: string, draining?: boolean, overview?: Overview}} Shard
 * @typedef {{name: string, members: string[], deadLetters: number, topics: {topic: string, lag: number}[]}} Group
 * @typedef {{topic: string, liveBytes: number, pending: number, groups: {group: string, unreadBytes: number}[]}} Holder
 * @typedef {{topic: string, group: string, messages: number, lastMs: number}} DeletedUnread
 * @typedef {{counts: number[], partialFrom: number | null}} Timeline
 * @typedef {{cluster: string, nowMs: number, stepMs: number, timeline: Timeline, shards: Shard[], groups: Group[], moreGroups: number, holders: Holder[], deletedUnread: DeletedUnread[]}} Page
 * @typedef {{topic: string, state: string | null, dueMs: number | null, settledMs: number | null, keys: string[], tag: string | null, body: string | null}} Hit
 * @typedef {{hits: {id: string, hit: Hit}[], errors: string[], topics: number}} Found
 * @typedef {string | Node} Child
 */

const REFRESH_MS = 3000;
const LATE_MS = 1000;
/** A deletion of unread messages is shown at the top for this long. */
const NEWS_MS = 3_600_000;
/** The broker's clock, less this one. */
let skewMs = 0;

/** @param {string} id */
const byId = id => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number[]} numbers */
const sum = numbers => numbers.reduce((a, b) => a + b, 0);
/** @param {number} number */
const count = number => number.toLocaleString('en');

/** @param {string} name A tag, and perhaps a dot and classes. @param {Child[]} children */
function make(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const element = document.createElement(tag);
  element.className = classes.join(' ');
  element.append(...children);
  return element;
}

/** @param {string[]} header @param {Child[][]} rows */
function table(header, rows) {
  const row = /** @param {string} tag @param {Child[]} cells */ (tag, cells) => make('tr', ...cells.map(cell => make(tag, cell)));
  return make('table', row('th', header), ...rows.map(cells => row('td', cells)));
}

/** Its two largest units. @param {number} ms */
function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  const parts = [Math.floor(ms / 864e5), Math.floor(ms / 36e5) % 24, Math.floor(ms / 6e4) % 60, Math.floor(ms / 1e3) % 60];
  const first = parts.findIndex(part => part > 0);
  return parts.map((part, at) => (part > 0 && at < first + 2 ? part + 'dhms'[at] : '')).join('');
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} timeMs */
function when(timeMs) {
  const ahead = timeMs - Date.now() - skewMs;
  const relative = ahead >= 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
  return make('span', relative, make('div.dim', new Date(timeMs).toLocaleString('sv')));
}

/** @param {number[]} counts @param {(at: number) => string} describe @param {number | null} partialFrom */
function bars(counts, describe, partialFrom = null) {
  const most = Math.max(1, ...counts);
  return make('div.bars', ...counts.map((value, at) => {
    const bar = make(partialFrom !== null && at >= partialFrom ? 'div.partial' : 'div');
    bar.style.height = value ? `max(2px, ${(100 * value) / most}%)` : '0';
    bar.title = `${count(value)} ${describe(at)}`;
    return bar;
  }));
}

/** @param {Page} page @param {Overview[]} up */
function showTiles(page, up) {
  const lateMs = Math.max(0, ...up.map(it => it.lateMs));
  const tile = /** @param {string} title @param {string} value */ (title, value, tone = '') => make('div', make('span.dim', title), make(`b${tone}`, value));
  const isWhole = up.length === page.shards.length;
  const deadLetters = sum(page.groups.map(group => group.deadLetters));
  byId('tiles').replaceChildren(
    lateMs >= LATE_MS ? tile('Delivery', `${duration(lateMs)} late`, '.bad') : tile('Delivery', isWhole ? 'On time' : 'Unknown', isWhole ? '.good' : '.bad'),
    tile('Pending', count(sum(up.map(it => it.pending)))),
    tile('Overdue', count(sum(up.map(it => it.overdue)))),
    tile('Consumer lag', count(sum(page.groups.flatMap(group => group.topics.map(it => it.lag))))),
    tile('Dead letters', count(deadLetters), deadLetters ? '.bad' : ''),
  );
}

/** @param {Page} page */
function showTimeline({ timeline: { counts, partialFrom }, stepMs }) {
  const ticks = [0, 1, 2, 3, 4].map(at => make('span', at ? duration((stepMs * counts.length * at) / 4) : 'now'));
  const total = `${partialFrom === null ? '' : 'More than '}${count(sum(counts))} in all, and up to ${count(Math.max(...counts))} in ${duration(stepMs)}.`;
  byId('timeline').replaceChildren(
    bars(counts, at => `due in ${duration(at * stepMs)} to ${duration((at + 1) * stepMs)}`, partialFrom),
    make('div.axis', ...ticks),
    make('p.dim', total, partialFrom === null ? '' : ' The pale bars have more than could be counted.'),
  );
}

/** @param {Overview[]} up */
function showLateness(up) {
  const bounds = [1, 2, 5, 10, 50, 250, 1000, 30000, Infinity];
  const buckets = up.flatMap(it => it.lead.lateness).map(([ms, value]) => [bounds.findIndex(bound => (ms ?? Infinity) <= bound), value]);
  const counts = bounds.map((_, at) => sum(buckets.filter(([bucket]) => bucket === at).map(([, value]) => value)));
  const names = bounds.map(bound => (bound === Infinity ? 'more' : duration(bound)));
  const p99 = counts.findIndex((_, at) => sum(counts.slice(0, at + 1)) >= 0.99 * sum(counts));
  const most = bounds[p99] === Infinity ? 'over 1% were more than 30s late' : `99% within ${names[p99]} of their time`;
  byId('lateness').replaceChildren(
    bars(counts, at => `late by up to ${names[at]}`),
    make('div.axis.even', ...names.map(name => make('span', name))),
    make('p.dim', sum(counts) ? `${count(sum(counts))} delivered; ${most}.` : 'Nothing has fallen due yet.'),
  );
}

/** @param {Shard} shard */
function shardRow({ name, error, draining, overview }) {
  if (!overview) return [name, make('span.bad', error ?? ''), '', '', ''];
  const { leader, replicas, disk } = overview.lead;
  const up = replicas.filter(it => it.voter && it.lagBytes !== undefined).length;
  return [
    draining ? `${name} (draining)` : name,
    // A pod's name is enough. An IP address is not a name.
    /^[a-z]/.test(leader) ? leader.split('.')[0] : leader || '–',
    make(up < replicas.length ? 'span.bad' : 'span', `${up} of ${replicas.length}`),
    count(overview.pending),
    make(disk.headroomBytes < disk.capacityBytes / 10 ? 'span.bad' : 'span', `${size(disk.headroomBytes)} of ${size(disk.capacityBytes)}`),
  ];
}

/** @param {Page} page */
function showGroups({ groups, moreGroups }) {
  const rows = groups.flatMap(group => (group.topics.length ? group.topics : [{ topic: '–', lag: 0 }]).map(({ topic, lag }, at) =>
    at ? ['', topic, count(lag), '', ''] : [group.name, topic, count(lag), count(group.members.length), count(group.deadLetters)]));
  byId('groups').replaceChildren(
    rows.length ? table(['Group', 'Topic', 'Lag', 'Members', 'Dead letters'], rows) : make('p.dim', 'No group has consumed yet.'),
    moreGroups ? make('p.dim', `${count(moreGroups)} more have less lag, and are not counted above.`) : '',
  );
}

/** @param {Page} page */
function showSpace({ shards, holders, deletedUnread }) {
  const isCounted = shards.every(shard => shard.overview?.lead.disk.liveBytes !== undefined);
  const held = holders.map(({ topic, liveBytes, pending, groups }) =>
    [topic, size(liveBytes), count(pending), groups.map(it => `${it.group} (${size(it.unreadBytes)})`).join(', ') || '–']);
  const deleted = deletedUnread.map(({ topic, group, messages, lastMs }) => [topic, group || '–', make('span.bad', count(messages)), when(lastMs)]);
  byId('space').replaceChildren(
    held.length ? table(['Topic', 'Live', 'Pending', 'Unread by'], held) : '',
    !isCounted ? make('p.dim', 'Not every shard has been counted.') : held.length ? '' : make('p.dim', 'No message is pending or unread.'),
    deleted.length ? table(['Topic', 'Group', 'Deleted unread', 'Last'], deleted) : '',
  );
}

/** @param {Page} page @param {Overview[]} up */
function spaceProblems({ nowMs, deletedUnread }, up) {
  const short = up.flatMap(it => it.lead.replicas).filter(it => it.shortOfRoom);
  const hasDeleted = deletedUnread.some(it => nowMs - it.lastMs < NEWS_MS);
  return [
    ...short.map(it => `${it.address} is short of disk space, and the other replicas go on.`),
    ...(hasDeleted ? ['Unread messages were deleted within the last hour.'] : []),
  ];
}

/** @param {Overview[]} up */
function showLevels(up) {
  const tables = up.map(it => it.lead.levels);
  byId('revision').textContent = [...new Set(tables.map(it => it.revision))].join(', ');
  const level = /** @param {string} delay @param {number} at */ (delay, at) => {
    const pending = sum(tables.map(it => it.pending[at] ?? 0));
    return make('div', make('span.dim', `${at + 1}`), delay, pending ? make('small', ` × ${count(pending)}`) : '');
  };
  const { delays = [], retryDelays = [] } = tables[0] ?? {};
  byId('levels').replaceChildren(make('div', ...delays.map(level)), retryDelays.length ? make('p.dim', `Retries wait ${retryDelays.join(' ')}.`) : '');
}

/** @param {string} route @param {Record<string, string>} query */
async function get(route, query) {
  // A page's own address can hold a password, which fetch refuses.
  const response = await fetch(`${location.origin}${location.pathname}console/${route}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  let problems = [];
  try {
    /** @type {Page} */
    const page = await get('overview', { spanMs: /** @type {HTMLSelectElement} */ (byId('span')).value });
    const up = page.shards.flatMap(shard => shard.overview ?? []);
    skewMs = page.nowMs - Date.now();
    byId('cluster').textContent = page.cluster;
    showTiles(page, up);
    showTimeline(page);
    showLateness(up);
    byId('shards').replaceChildren(table(['Shard', 'Leader', 'Replicas', 'Pending', 'Room for sends'], page.shards.map(shardRow)));
    showGroups(page);
    showSpace(page);
    showLevels(up);
    problems = page.shards.filter(shard => shard.error).map(shard => `${shard.name} does not answer, and is not in these figures.`);
    problems.push(...spaceProblems(page, up));
  } catch (error) {
    problems = [`These figures are old. ${error}`];
  }
  byId('problem').textContent = problems.join(' ');
  byId('problem').hidden = problems.length === 0;
}

/** @param {{id: string, hit: Hit}} found */
function hitRow({ id, hit }) {
  const state = make(hit.state === 'undeliverable' ? 'b.bad' : 'b', hit.state ?? 'queued');
  const body = hit.body === null ? '' : make('code', hit.body);
  return [state, when(hit.settledMs ?? hit.dueMs ?? 0), hit.topic, hit.keys.join(' '), hit.tag ?? '', make('code', id), body];
}

/** @param {string} text @param {string} topic */
async function search(text, topic) {
  /** @type {Child[]} */
  let parts;
  try {
    /** @type {Found} */
    const { hits, errors, topics } = await get('search', { text, topic });
    const none = `Nothing in ${topic.trim() || `the ${topics} topics that you may read`} has that key or id, or retention has deleted it.`;
    parts = errors.map(error => make('p.bad', `Not searched: ${error}`));
    parts.push(hits.length ? table(['State', 'When', 'Topic', 'Keys', 'Tag', 'Id', 'Body'], hits.map(hitRow)) : make('p', none));
  } catch (error) {
    parts = [make('p.bad', `${error}`)];
  }
  byId('found').replaceChildren(make('h2', text), ...parts);
  byId('found').hidden = false;
}

byId('span').addEventListener('change', refresh);
byId('search').addEventListener('submit', event => {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  search(`${form.get('text')}`, `${form.get('topic')}`);
});
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise(resolve => setTimeout(resolve, REFRESH_MS));
}

export {};
