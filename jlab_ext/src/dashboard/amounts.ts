import { Node } from '../api/client';
import { formatSize } from '../format';

const TIME_UNITS = Object.entries({ d: 86_400, h: 3600, m: 60, s: 1 });

export function sum<T>(items: readonly T[], amount: (item: T) => number): number {
  return items.reduce((total, item) => total + amount(item), 0);
}

export function formatNumber(value: number, digits = 3): string {
  return value.toLocaleString(undefined, { maximumFractionDigits: digits });
}

/** From a few bytes to a cluster's worth. */
export function formatBytes(bytes: number): string {
  if (bytes >= 2 ** 40) {
    return `${formatNumber(bytes / 2 ** 40, 1)} TiB`;
  }
  if (bytes >= 2 ** 20) {
    return formatSize(bytes);
  }
  return bytes >= 2 ** 10 ? `${Math.floor(bytes / 2 ** 10)} KiB` : `${bytes} B`;
}

/** As in "2h 30m": the largest units only, unless all are asked for. */
export function formatDuration(seconds: number, mostUnits = 2): string {
  let rest = Math.max(0, Math.floor(seconds));
  const parts = TIME_UNITS.filter(([, size]) => size <= seconds).map(([unit, size]) => {
    const count = Math.floor(rest / size);
    rest -= count * size;
    return count ? count + unit : '';
  });
  return parts.slice(0, mostUnits).filter(Boolean).join(' ') || '0s';
}

export function counted(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function capacityOf(nodes: readonly Node[]) {
  const gpus = nodes.flatMap(node => node.gpus);
  return {
    gpu: gpus.length,
    gpu_memory: sum(gpus, gpu => gpu.memory ?? 0),
    cpu: sum(nodes, node => node.cpu),
    memory: sum(nodes, node => node.memory)
  };
}
