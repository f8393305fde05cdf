import { Signal } from '@lumino/signaling';
import { useSyncExternalStore } from 'react';

import {
  AliquotEvent,
  Api,
  Attachment,
  Info,
  messageOf,
  Node,
  Session,
  Telemetry,
  Usage
} from './api/client';
import { ApiError } from './api/requests';
import { Vfolder } from './api/vfolders';

export interface ClusterState {
  /** Null until the first snapshot. */
  info: Info | null;
  /** Why the controller cannot be reached; what is shown meanwhile is the last known state. */
  offline: string | null;
  /** The cause of that is the key. */
  isLockedOut: boolean;
  attachment: Attachment | null;
  nodes: readonly Node[];
  sessions: readonly Session[];
  vfolders: readonly Vfolder[];
}

/** The latest measurements, by node. Apart from the rest, as they change every two seconds. */
export type Measurements = Readonly<Record<string, Telemetry | undefined>>;

const KEPT_ENDED = 20;
const LONGEST_PAUSE_MS = 5000;

export function hasEnded(session: Session): boolean {
  return ['succeeded', 'failed', 'cancelled'].includes(session.state);
}

/** The cluster as the event stream tells it. Nothing is polled. */
export class Store {
  /** Emits a session at each step of its history that happens while we listen. */
  readonly happened = new Signal<this, Session>(this);

  private state: ClusterState = {
    info: null,
    offline: null,
    isLockedOut: false,
    attachment: null,
    nodes: [],
    sessions: [],
    vfolders: []
  };
  private measured: Measurements = {};
  private readonly listeners = new Set<() => void>();
  private failures = 0;
  private listings = 0;
  private nextTry: ReturnType<typeof setTimeout> | null = null;

  constructor(readonly api: Api) {}

  readonly snapshot = (): ClusterState => this.state;

  readonly measurements = (): Measurements => this.measured;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };

  async connect(): Promise<void> {
    this.nextTry = null;
    try {
      await this.findAttachment();
      // A refused WebSocket does not say why, and this request does.
      const info = await this.api.info();
      const socket = this.api.openSocket('events', { telemetry: 'true' });
      socket.onmessage = ({ data }) => this.apply(JSON.parse(data as string) as AliquotEvent, info);
      socket.onclose = () => this.retry('The connection to the controller was lost.');
    } catch (error) {
      this.retry(messageOf(error), error instanceof ApiError && error.code === 'unauthenticated');
    }
  }

  /** After logging in or out. An open socket is closed by the server. */
  hurry(): void {
    this.failures = 0;
    if (this.nextTry !== null) {
      clearTimeout(this.nextTry);
      void this.connect();
    }
  }

  private async findAttachment(): Promise<void> {
    const attachment = await this.api.attachment();
    const isAnother = attachment.url !== this.state.attachment?.url;
    this.update({
      attachment,
      ...(isAnother && { info: null, nodes: [], sessions: [], vfolders: [] })
    });
  }

  private retry(offline: string, isLockedOut = false): void {
    this.measured = {}; // Old figures would pass for present ones.
    this.update({ offline, isLockedOut });
    const pause = Math.min(250 * 2 ** this.failures++, LONGEST_PAUSE_MS);
    this.nextTry = setTimeout(() => void this.connect(), pause);
  }

  private apply(event: AliquotEvent, info: Info): void {
    switch (event.type) {
      case 'snapshot':
        this.failures = 0;
        this.update({
          info,
          offline: null,
          isLockedOut: false,
          nodes: event.nodes,
          sessions: event.sessions
        });
        void this.listVfolders();
        break;
      case 'vfolders':
        void this.listVfolders();
        break;
      case 'node':
        this.update({ nodes: upsert(this.state.nodes, event.node, node => node.name) });
        break;
      case 'node-removed':
        this.update({ nodes: this.state.nodes.filter(node => node.name !== event.name) });
        break;
      case 'telemetry':
        this.measured = { ...this.measured, [event.telemetry.node]: event.telemetry };
        this.notify();
        break;
      case 'session':
        this.update({
          sessions: trimmed(
            upsert(this.state.sessions, event.session, s => s.id),
            info.user
          )
        });
        if (event.change) {
          this.happened.emit(event.session);
        }
        break;
    }
  }

  /** Of answers that overtake each other, the latest request's counts. */
  private async listVfolders(): Promise<void> {
    const number = ++this.listings;
    const vfolders = await this.api.vfolders.list().catch(() => null);
    if (vfolders && number === this.listings) {
      this.update({ vfolders });
    }
  }

  private update(changes: Partial<ClusterState>): void {
    this.state = { ...this.state, ...changes };
    this.notify();
  }

  private notify(): void {
    this.listeners.forEach(listener => listener());
  }
}

export function useCluster(store: Store): ClusterState {
  return useSyncExternalStore(store.subscribe, store.snapshot);
}

export function useMeasurements(store: Store): Measurements {
  return useSyncExternalStore(store.subscribe, store.measurements);
}

export function usageOf(telemetry: Telemetry | undefined, sessionId: string): Usage | undefined {
  return telemetry?.members.find(member => member.session_id === sessionId);
}

/** The unfinished session that runs a Jupyter kernel. */
export function sessionOfKernel(state: ClusterState, kernelId?: string): Session | undefined {
  return state.sessions.find(session => session.kernel_id === kernelId && !hasEnded(session));
}

export function mayStop(info: Info | null, session: Session): boolean {
  return !hasEnded(session) && (!session.outline || info?.projects[session.project] === 'admin');
}

export function lastEndedFirst(sessions: readonly Session[]): Session[] {
  const time = (session: Session) => Date.parse(session.ended_at ?? session.created_at);
  return sessions.filter(hasEnded).sort((a, b) => time(b) - time(a));
}

function upsert<T>(items: readonly T[], item: T, key: (item: T) => string): T[] {
  const index = items.findIndex(each => key(each) === key(item));
  return index < 0 ? [...items, item] : items.map((each, at) => (at === index ? item : each));
}

/** Of ended sessions, only the user's own last few are kept. */
function trimmed(sessions: Session[], user: string): Session[] {
  const own = lastEndedFirst(sessions).filter(session => session.owner === user);
  const kept = new Set(own.slice(0, KEPT_ENDED));
  return sessions.filter(session => !hasEnded(session) || kept.has(session));
}
