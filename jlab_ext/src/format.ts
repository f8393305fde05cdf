import { Info, Member, Session, Usage, Wait } from './api/client';
import { Vfolder } from './api/vfolders';

const COLOURS = 6;
const PLACES_NAMED = 4;
/** The event stream keeps only so many places of a queue up to date. */
export const PLACES_FOLLOWED = 100;
const colours = new Map<string, number>();

/** From a few bytes to a cluster's worth, and never rounded up. */
export function formatSize(bytes: number): string {
  const units = Object.entries({ TiB: 2 ** 40, GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10 });
  const [unit, scale] = units.find(([, scale]) => bytes >= scale) ?? ['B', 1];
  return `${Math.floor((bytes / scale) * 10) / 10} ${unit}`;
}

export function percent(part: number): string {
  return `${Math.round(part * 100)}%`;
}

/** What a member really uses, as in "GPU 45%, 3.2 GiB · CPU 120%, 1.1 GiB". */
export function describeUsage(usage: Usage): string {
  const group = (title: string, figures: (string | false)[]) =>
    figures.some(Boolean) && `${title} ${figures.filter(Boolean).join(', ')}`;
  const traffic = (usage.read_rate ?? 0) + (usage.write_rate ?? 0);
  return [
    ...usage.gpus.map(({ memory, utilisation }) =>
      group('GPU', [
        utilisation !== null && percent(utilisation),
        memory !== null && formatSize(memory)
      ])
    ),
    group(usage.cpu === null ? 'Memory' : 'CPU', [
      usage.cpu !== null && percent(usage.cpu),
      usage.memory !== null && formatSize(usage.memory)
    ]),
    group('I/O', [traffic >= 2 ** 20 && `${formatSize(traffic)}/s`])
  ]
    .filter(Boolean)
    .join(' · ');
}

/** Labels or variables, each as in "rack=a". */
export function pairsOf(record: Record<string, string>): string[] {
  return Object.entries(record).map(pair => pair.join('='));
}

/** With its owner, if that is someone else. */
export function titleOf(session: { name: string; owner: string }, info: Info | null): string {
  return session.owner === info?.user ? session.name : `${session.owner}'s ${session.name}`;
}

/** A running session's reason, if it has one, is a warning. */
export function isWarned(session: Session): boolean {
  return session.state === 'running' && !session.phase && session.reason !== null;
}

export function ordinal(place: number): string {
  const suffixes: Record<string, string> = { one: 'st', two: 'nd', few: 'rd' };
  return `${place}${suffixes[new Intl.PluralRules('en', { type: 'ordinal' }).select(place)] ?? 'th'}`;
}

/** As in "14:20", with the day if that is not today. */
export function formatTime(text: string): string {
  const time = new Date(text);
  const isToday = time.toDateString() === new Date().toDateString();
  const day = isToday ? {} : ({ month: 'short', day: 'numeric' } as const);
  return time.toLocaleString(undefined, { ...day, hour: 'numeric', minute: '2-digit' });
}

/** As in "2 h 5 min", to the two largest units. */
export function formatDuration(seconds: number): string {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [
    [Math.floor(whole / 86400), 'd'],
    [Math.floor(whole / 3600) % 24, 'h'],
    [Math.floor(whole / 60) % 60, 'min'],
    [whole % 60, 's']
  ] as const;
  const first = parts.findIndex(([count]) => count > 0);
  const told = parts.slice(first, first + 2).filter(([count]) => count > 0);
  return told.map(part => part.join(' ')).join(' ') || '0 s';
}

export function estimateOf(wait: Wait | null): string | null {
  return wait?.estimated_start ? `Should start by ${formatTime(wait.estimated_start)}.` : null;
}

/** Where a session runs, as in "demo-1 GPU 0". */
export function placeOf(session: Session): string {
  const more = session.members.length - PLACES_NAMED;
  return session.members
    .slice(0, PLACES_NAMED)
    .map(member => {
      const devices = member.gpus.map(share => share.index).join(', ');
      const host = session.members.length > 1 ? `${member.host} on ` : '';
      return (
        host +
        member.node +
        (devices && ` GPU ${devices}`) +
        (member.simulated ? ' (simulated)' : '')
      );
    })
    .concat(more > 0 ? `and ${more} more` : [])
    .join('; ');
}

export function limitsOf(member: Member): string[] {
  return Object.entries(member.limits).map(([name, { enforced, detail }]) =>
    enforced ? `${name}: enforced by ${detail}` : `${name}: not enforced; ${detail}`
  );
}

export function statusOf(session: Session): string {
  if (session.reason === 'start-time' && session.start_at && session.state === 'queued') {
    return `From ${formatTime(session.start_at)}`;
  }
  if (session.state === 'queued' && (session.position ?? 0) > PLACES_FOLLOWED) {
    return `Past ${ordinal(PLACES_FOLLOWED)} in queue`;
  }
  if (session.state === 'queued') {
    return session.position ? `${ordinal(session.position)} in queue` : 'Queued';
  }
  const isTelling = session.state !== 'stopping' || session.phase === 'writing-back';
  const word = ((isTelling && session.phase) || session.state).replace('-', ' ');
  return word.charAt(0).toUpperCase() + word.slice(1);
}

/** A session has one colour, in its GPU's bar and in the list. Neighbours get different ones. */
export function colourOf(sessionId: string): string {
  if (!colours.has(sessionId)) {
    colours.set(sessionId, colours.size % COLOURS);
  }
  return `var(--aq-colour-${colours.get(sessionId)})`;
}

/** Output as a terminal would leave it: no escapes, and a progress bar's last state only. */
export function plainText(output: string): string {
  return (
    output
      // eslint-disable-next-line no-control-regex
      .replace(/\x1b\[[0-9;?]*[A-Za-z]/g, '')
      .split('\n')
      .map(line => line.replace(/\r$/, ''))
      .map(line => line.slice(line.lastIndexOf('\r') + 1))
      .join('\n')
  );
}

/** One's own vfolder needs no owner. */
export function nameOf(vfolder: Vfolder, info: Info | null): string {
  return vfolder.owner === info?.user ? vfolder.name : vfolder.full_name;
}

export function describeShares(shares: Record<string, string>): string {
  return Object.entries(shares)
    .map(([party, mode]) => `${party === '*' ? 'everyone' : party} (${mode})`)
    .join(', ');
}
