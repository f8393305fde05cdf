import { Quota } from '../../api/administration';
import { Schemas } from '../../api/requests';
import { Field, Values } from './form';

const field = (name: keyof Quota, label: string): Field => ({ name, label, placeholder: 'any' });

export const QUOTA_FIELDS = [
  [field('gpu', 'Most GPUs'), field('cpu', 'Most CPUs'), field('memory', 'Most memory')],
  [field('running', 'Most running'), field('waiting', 'Most waiting')],
  [field('time_limit', 'Longest run'), field('priority', 'Highest priority')]
];

export function quotaAsText(quota: Quota): Values {
  const { memory, time_limit } = quota;
  const exact = {
    ...quota,
    memory: memory && exactSize(memory),
    time_limit: time_limit && exactTime(time_limit)
  };
  return Object.fromEntries(Object.entries(exact).map(([name, it]) => [name, String(it ?? '')]));
}

/** Only what was changed: a limit that is the team's default must stay that. */
export function quotaChange(values: Values, before: Values = {}): Schemas['QuotaChange'] {
  const changed = QUOTA_FIELDS.flat().filter(({ name }) => values[name] !== before[name]);
  return Object.fromEntries(changed.map(({ name }) => [name, values[name] || null]));
}

function exactTime(seconds: number): string {
  const units = Object.entries({ d: 86_400, h: 3600, m: 60 });
  const [unit, scale] = units.find(([, scale]) => seconds % scale === 0) ?? ['s', 1];
  return `${seconds / scale}${unit}`;
}

function exactSize(bytes: number): string {
  const units = Object.entries({ TiB: 2 ** 40, GiB: 2 ** 30, MiB: 2 ** 20, GB: 1e9 });
  const [unit, scale] = units.find(([, scale]) => bytes % scale === 0) ?? ['B', 1];
  return `${bytes / scale}${unit}`;
}
