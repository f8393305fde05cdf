import { ServerConnection } from '@jupyterlab/services';

import { API, Query, request, Schemas } from './requests';

export type Amounts = Schemas['AmountsView'];
export type ClusterSeries = Schemas['ClusterSeries'];
export type MemberSeries = Schemas['MemberSeries'];
export type SessionSeries = Schemas['SessionSeries'];
export type Timeline = Schemas['Timeline'];
export type TimelineRow = Schemas['TimelineRow'];
export type UsageRow = Schemas['UsageRow'];

/** What the controller has recorded of the past. */
export class ReportApi {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  /** `period` is as in "15m" or "7d". */
  clusterSeries(period: string): Promise<ClusterSeries> {
    return this.ask('series', { period });
  }

  sessionSeries(id: string, attempt?: number): Promise<SessionSeries> {
    const query = attempt ? { attempt: String(attempt) } : undefined;
    return this.ask(`sessions/${encodeURIComponent(id)}/series`, query);
  }

  timeline(period: string, search: string, offset: number, limit: number): Promise<Timeline> {
    const page = { offset: String(offset), limit: String(limit) };
    return this.ask('timeline', { period, ...page, ...(search && { search }) });
  }

  /** Both months are included. */
  usage(by: 'user' | 'project', since: string, until: string): Promise<UsageRow[]> {
    return this.ask('usage', { by, since, until });
  }

  private ask<T>(path: string, query?: Query): Promise<T> {
    return request(this.settings, `${API}/${path}`, undefined, query);
  }
}
