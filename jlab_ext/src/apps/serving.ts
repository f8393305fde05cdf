import { useSyncExternalStore } from 'react';

import { Context } from '../context';
import { App, Service, ServingApi } from './api';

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

  constructor(readonly api: ServingApi) {}

  readonly snapshot = (): Served => this.served;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };

  /** Call it at each `snapshot` and `serving` event. Of a burst, only the last counts. */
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

const ofContexts = new WeakMap<Context, Serving>();

export function servingOf(context: Context): Serving {
  const serving =
    ofContexts.get(context) ?? new Serving(new ServingApi(context.services.serverSettings));
  ofContexts.set(context, serving);
  return serving;
}

export function useServed(context: Context): Served {
  const serving = servingOf(context);
  return useSyncExternalStore(serving.subscribe, serving.snapshot);
}
