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
import { Presets } from './presets';
import { Serving } from './serving';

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
/** A busy cluster sends thousands of events a second. Listeners hear of them this often at most. */
const REDRAW_MS = 200;

export function hasEnded(session: Session): boolean {
  return ['succeeded', 'failed', 'cancelled'].includes(session.state);
}

/** The cluster as the event stream tells it. Nothing is polled. */
export class Store {
  /** Emits a session at each step of its history that happens while we listen. */
  readonly happened = new Signal<this, Session>(this);
  /** Emits a session whose state is another than we knew, also after a time without contact. */
  readonly moved = new Signal<this, Session>(this);
  readonly presets: Presets;
  readonly serving: Serving;

  private state: ClusterState = {
    info: null,
    offline: null,
    isLockedOut: false,
    attachment: null,
    nodes: [],
    sessions: [],
    vfolders: []
  };
  /** What the events say. `state` is brought up to it only when someone looks. */
  private nodes = new Map<string, Node>();
  private sessions = new Map<string, Session>();
  private stale = { nodes: false, sessions: false };
  private measured: Measurements = {};
  private isResting = false;
  private hasNews = false;
  private readonly listeners = new Set<() => void>();
  private failures = 0;
  private listings = 0;
  private nextTry: ReturnType<typeof setTimeout> | null = null;

  constructor(readonly api: Api) {
    this.presets = new Presets(api.config);
    this.serving = new Serving(api.serving);
  }

  readonly snapshot = (): ClusterState => {
    if (this.stale.nodes) {
      this.state = { ...this.state, nodes: [...this.nodes.values()] };
    }
    if (this.stale.sessions) {
      this.forgetEnded();
      this.state = { ...this.state, sessions: [...this.sessions.values()] };
    }
    this.stale = { nodes: false, sessions: false };
    return this.state;
  };

  /** Unlike `snapshot`, these two cost nothing amid a flood of events. */
  get user(): string | undefined {
    return this.state.info?.user;
  }

  readonly session = (id: string): Session | undefined => this.sessions.get(id);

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
    if (attachment.url !== this.state.attachment?.url) {
      this.replace([], []);
      this.update({ info: null, vfolders: [] });
    }
    this.update({ attachment });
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
        this.update({ info, offline: null, isLockedOut: false });
        this.replace(event.nodes, event.sessions);
        void this.listVfolders();
        void this.serving.refresh();
        break;
      case 'serving':
        void this.serving.refresh();
        break;
      case 'vfolders':
        void this.listVfolders();
        break;
      case 'node':
        this.nodes.set(event.node.name, event.node);
        this.outdate('nodes');
        break;
      case 'node-removed':
        this.nodes.delete(event.name);
        this.outdate('nodes');
        break;
      case 'telemetry':
        this.measured = { ...this.measured, [event.telemetry.node]: event.telemetry };
        this.notify();
        break;
      case 'session':
        this.put(event.session);
        if (event.change) {
          this.happened.emit(event.session);
        }
        break;
    }
  }

  private put(session: Session): void {
    const before = this.sessions.get(session.id);
    this.sessions.set(session.id, session);
    this.outdate('sessions');
    if (before?.state !== session.state) {
      this.moved.emit(session);
    }
  }

  private replace(nodes: Node[], sessions: Session[]): void {
    const before = this.sessions;
    this.nodes = new Map(nodes.map(node => [node.name, node]));
    this.sessions = new Map(sessions.map(session => [session.id, session]));
    this.outdate('nodes');
    this.outdate('sessions');
    // What had ended before we first saw it is no news.
    for (const session of sessions.filter(each => before.has(each.id) || !hasEnded(each))) {
      if (before.get(session.id)?.state !== session.state) {
        this.moved.emit(session);
      }
    }
  }

  /** Only the user's own last few are kept. */
  private forgetEnded(): void {
    const ended = lastEndedFirst([...this.sessions.values()]);
    const own = ended.filter(session => session.owner === this.user);
    const kept = new Set(own.slice(0, KEPT_ENDED));
    ended.filter(each => !kept.has(each)).forEach(({ id }) => this.sessions.delete(id));
  }

  private outdate(part: 'nodes' | 'sessions'): void {
    this.stale[part] = true;
    this.notify();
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
    this.hasNews = true;
    if (!this.isResting) {
      this.isResting = true;
      queueMicrotask(() => this.tell());
    }
  }

  private tell(): void {
    this.isResting = this.hasNews;
    if (this.hasNews) {
      this.hasNews = false;
      setTimeout(() => this.tell(), REDRAW_MS);
      this.listeners.forEach(listener => listener());
    }
  }
}

export function useCluster(store: Store): ClusterState {
  return useSyncExternalStore(store.subscribe, store.snapshot);
}

/** It does not draw again for the measurements of other nodes. */
export function useTelemetry(store: Store, node: string): Telemetry | undefined {
  return useSyncExternalStore(store.subscribe, () => store.measurements()[node]);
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

/** A kernel's come back by themselves. */
export function hasOutputs(session: Session): boolean {
  return session.has_copy && !session.kernel_id && session.members.length > 0;
}

/** Whether it can be entered, with a terminal or an app. */
export function mayEnter(info: Info | null, session: Session): boolean {
  return session.state === 'running' && session.owner === info?.user;
}

export function lastEndedFirst(sessions: readonly Session[]): Session[] {
  const time = (session: Session) => Date.parse(session.ended_at ?? session.created_at);
  return sessions.filter(hasEnded).sort((a, b) => time(b) - time(a));
}
