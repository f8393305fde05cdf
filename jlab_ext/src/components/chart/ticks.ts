const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap(count => [count * 1000, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map(count => count * HOUR),
  ...[1, 2, 7, 14, 28, 91, 364].map(count => count * DAY)
].sort((a, b) => a - b);

export interface Tick {
  value: number;
  label: string;
}

/** Round local times between two, in milliseconds. */
export function timeTicks(from: number, until: number, most: number): Tick[] {
  const step = STEPS.find(each => (until - from) / each <= most) ?? until - from;
  const offsetAt = (time: number) => new Date(time).getTimezoneOffset() * MINUTE;
  const ticks: Tick[] = [];
  let local = Math.ceil((from - offsetAt(from)) / step) * step;
  for (; local + offsetAt(until) <= until; local += step) {
    const value = local + offsetAt(local + offsetAt(from));
    const parts: Intl.DateTimeFormatOptions =
      local % DAY === 0
        ? { month: 'short', day: 'numeric' }
        : { hour: 'numeric', minute: '2-digit', second: step < MINUTE ? '2-digit' : undefined };
    ticks.push({ value, label: new Date(value).toLocaleString(undefined, parts) });
  }
  return ticks;
}
