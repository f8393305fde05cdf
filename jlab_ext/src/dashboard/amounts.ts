import { Node } from '../api/client';
import { formatSize } from '../format';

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
