import { URLExt } from '@jupyterlab/coreutils';
import { ConfigSectionManager, ServerConnection } from '@jupyterlab/services';

import { CacheApi } from './cache';
import { API, request, Schemas } from './requests';
import { ServingApi } from './serving';
import { VfolderApi } from './vfolders';

export type AliquotEvent = Schemas['Event'];
export type Foreign = Schemas['ForeignView'];
export type Gpu = Schemas['NodeGpuView'];
export type HistoryEntry = Schemas['HistoryEntry'];
export type Info = Schemas['Info'];
export type Member = Schemas['MemberView'];
export type MlflowRun = Schemas['MlflowRunView'];
export type MlflowServer = Schemas['MlflowServerView'];
export type Node = Schemas['NodeView'];
export type Preview = Schemas['Preview'];
export type Session = Schemas['SessionView'];
export type Telemetry = Schemas['NodeTelemetry'];
export type Wait = Schemas['WaitView'];
export type Usage = Schemas['UsageView'];
type Size = Omit<
  Schemas['PreviewRequest'],
  'replaces' | 'members' | 'nodes' | 'share_devices' | 'preemptible' | 'roles'
>;

/** What a kernelspec asks its provisioner for. */
export interface KernelConfig extends Size {
  kernel?: string | null;
  environment?: string | null;
  mounts?: string[];
}

/** A batch session's size. What is typed in a field is passed on, for the controller to judge. */
export interface JobConfig extends KernelConfig {
  nodes?: string | null;
  /** An experiment. */
  mlflow?: string | null;
}

/** What a job runs: a command in a folder, a file, or what another session ran. */
export type Work =
  | { command: string; folder: string }
  | { file: string; arguments: string }
  | { like: string; secrets: Record<string, string> };

/** What running a session again would be. */
export interface Repetition {
  size: JobConfig;
  /** What cannot be as it was, for people. */
  differences: string[];
}

/** An installed kernel that Aliquot can wrap. */
export interface KernelChoice {
  kernel: string;
  environment: string | null;
  label: string;
}

/** The team's controller that this Jupyter server forwards to. Never its key. */
export interface Attachment {
  /** Null for this account's own controller. */
  url: string | null;
  /** Logging in or out would change nothing, as under JupyterHub. */
  is_fixed: boolean;
}

export interface Login {
  url: string;
  key: string;
  ca_file: string | null;
}

const KERNELSPECS = 'aliquot/jupyter/kernelspecs';
const JOBS = 'aliquot/jupyter/jobs';
const LOGIN = 'aliquot/jupyter/login';
const LOGOUT = 'aliquot/jupyter/logout';

function sizeOf(config: JobConfig): JobConfig {
  const rest = { kernel: undefined, environment: undefined, mounts: undefined, mlflow: undefined };
  return { ...config, ...rest };
}

export class Api {
  readonly vfolders: VfolderApi;
  readonly cache: CacheApi;
  readonly serving: ServingApi;
  readonly config: ConfigSectionManager;

  constructor(private readonly settings: ServerConnection.ISettings) {
    this.vfolders = new VfolderApi(settings);
    this.cache = new CacheApi(settings);
    this.serving = new ServingApi(settings);
    this.config = new ConfigSectionManager({ serverSettings: settings });
  }

  info(): Promise<Info> {
    return this.request(`${API}/info`);
  }

  preview(config: JobConfig, replaces?: string): Promise<Preview> {
    return this.request(`${API}/previews`, { ...sizeOf(config), replaces });
  }

  /** Paths are the file browser's. */
  submit(config: JobConfig, work: Work): Promise<{ id: string }> {
    const { mounts, mlflow } = config;
    return this.request(JOBS, { ...sizeOf(config), mounts, mlflow, ...work });
  }

  /** It is refused, with the reason, for a session that cannot be run again. */
  repetition(id: string): Promise<Repetition> {
    return request(this.settings, JOBS, undefined, { like: id });
  }

  /** Returns what was done, for people. */
  async fetchOutputs(id: string): Promise<string> {
    return (await this.request<{ message: string }>(`${JOBS}/${id}/outputs`, {})).message;
  }

  session(id: string): Promise<Session> {
    return this.request(`${API}/sessions/${encodeURIComponent(id)}`);
  }

  history(id: string): Promise<HistoryEntry[]> {
    return this.request(`${API}/sessions/${id}/history`);
  }

  stop(id: string): Promise<Session> {
    return this.request(`${API}/sessions/${id}/stop`, {});
  }

  keep(id: string): Promise<Session> {
    return this.request(`${API}/sessions/${id}/keep`, {});
  }

  /** Says that a person has seen the warning that it is idle. */
  noteSeen(id: string): Promise<Session> {
    return this.request(`${API}/sessions/${id}/seen`, {});
  }

  mlflowServer(project: string): Promise<MlflowServer> {
    return this.request(`${API}/projects/${project}/mlflow`);
  }

  startMlflow(project: string): Promise<MlflowServer> {
    return this.request(`${API}/projects/${project}/mlflow/start`, {});
  }

  attachment(): Promise<Attachment> {
    return this.request(LOGIN);
  }

  /** Returns what was done, for people. */
  async logIn(login: Login): Promise<string> {
    return (await this.request<{ message: string }>(LOGIN, login)).message;
  }

  async logOut(): Promise<void> {
    await this.request(LOGOUT, {});
  }

  drain(node: string, reason: string | null): Promise<Node> {
    return this.request(`${API}/nodes/${node}/drain`, { reason });
  }

  resume(node: string): Promise<Node> {
    return this.request(`${API}/nodes/${node}/resume`, {});
  }

  async kernelChoices(): Promise<KernelChoice[]> {
    return (await this.request<{ choices: KernelChoice[] }>(KERNELSPECS)).choices;
  }

  /** The name of the kernelspec for a size, which is made if need be. */
  async kernelspecFor(config: KernelConfig): Promise<string> {
    return (await this.request<{ name: string }>(KERNELSPECS, config)).name;
  }

  openSocket(path: string, query: Record<string, string> = {}): WebSocket {
    const { wsUrl, token, appendToken } = this.settings;
    const parameters = new URLSearchParams(appendToken && token ? { ...query, token } : query);
    const url = `${URLExt.join(wsUrl, API, path)}?${parameters.toString()}`;
    const socket = new this.settings.WebSocket(url);
    socket.binaryType = 'arraybuffer';
    return socket;
  }

  private request<T>(path: string, body?: object): Promise<T> {
    return request(this.settings, path, body);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
