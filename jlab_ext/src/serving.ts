import { useSyncExternalStore } from 'react';

import { App, Service, ServingApi } from './api/serving';

export interface Served {
  apps: readonly App[];
  services: readonly Service[];
}

const GATHER_MS = 100;

/** The apps and services that the user may use. They are asked for only when they have changed. */
export class Serving {
  private served: Served = { apps: [], services: [] };
  private readonly listeners = new Set<() => void>();
  private listings = 0;

  constructor(private readonly api: ServingApi) {}

  readonly snapshot = (): Served => this.served;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };

  /** Of a burst of calls, only the last counts. */
  async refresh(): Promise<void> {
    const number = ++this.listings;
    await new Promise(resolve => setTimeout(resolve, GATHER_MS));
    if (number === this.listings) {
      const lists = await Promise.all([this.api.apps(), this.api.services()]).catch(() => null);
      if (lists && number === this.listings) {
        this.served = { apps: lists[0], services: lists[1] };
        this.listeners.forEach(listener => listener());
      }
    }
  }
}

export function useServed(serving: Serving): Served {
  return useSyncExternalStore(serving.subscribe, serving.snapshot);
}
