import { ServerConnection } from '@jupyterlab/services';

import { API, request, Schemas } from './requests';
import { routeOf } from './vfolders';

export type Cache = Schemas['CacheView'];
export type Cached = Schemas['CachedView'];
export type Traffic = Schemas['TrafficView'];

export class CacheApi {
  constructor(readonly settings: ServerConnection.ISettings) {}

  show(): Promise<Cache> {
    return request(this.settings, `${API}/cache`);
  }

  warm(vfolder: string, fields: Schemas['WarmRequest']): Promise<Cached[]> {
    return request(this.settings, routeOf(vfolder, 'warm'), fields);
  }

  unpin(vfolder: string, part: Schemas['CachePart']): Promise<void> {
    return request(this.settings, routeOf(vfolder, 'unpin'), part);
  }

  evict(vfolder: string, fields: Schemas['EvictRequest']): Promise<void> {
    return request(this.settings, routeOf(vfolder, 'evict'), fields);
  }
}
