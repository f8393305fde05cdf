import { Node } from '../api/client';

export function sum<T>(items: readonly T[], amount: (item: T) => number): number {
  return items.reduce((total, item) => total + amount(item), 0);
}

export function formatNumber(value: number, digits = 3): string {
  return value.toLocaleString(undefined, { maximumFractionDigits: digits });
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
