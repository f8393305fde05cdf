import { ServerConnection } from '@jupyterlab/services';

import { API, Query, request, Schemas, send, urlOf } from './requests';

export type FileInfo = Schemas['FileView'];
export type Upload = Schemas['UploadView'];
export type Vfolder = Schemas['VfolderView'];
export type Volume = Schemas['VolumeView'];

/** A file or folder. Its path is empty for the vfolder itself. */
export interface Place {
  vfolder: string;
  path: string;
}

const PIECE = 8 * 2 ** 20;

export function routeOf(vfolder: string, action = '', among = 'vfolders'): string {
  return [API, among, encodeURIComponent(vfolder), action].filter(Boolean).join('/');
}

export class VfolderApi {
  constructor(readonly settings: ServerConnection.ISettings) {}

  list(trash = false): Promise<Vfolder[]> {
    return request(this.settings, `${API}/vfolders`, undefined, { trash: String(trash) });
  }

  volumes(): Promise<Volume[]> {
    return request(this.settings, `${API}/volumes`);
  }

  create(fields: Schemas['VfolderRequest']): Promise<Vfolder> {
    return request(this.settings, `${API}/vfolders`, fields);
  }

  get(vfolder: string): Promise<Vfolder> {
    return this.ask(vfolder, '');
  }

  rename(vfolder: string, name: string): Promise<Vfolder> {
    return this.ask(vfolder, '', { name });
  }

  share(vfolder: string, share: Schemas['ShareRequest']): Promise<Vfolder> {
    return this.ask(vfolder, 'shares', share);
  }

  clone(vfolder: string, name: string): Promise<Vfolder> {
    return this.ask(vfolder, 'clone', { name });
  }

  trash(vfolder: string): Promise<Vfolder> {
    return this.ask(vfolder, 'trash', {});
  }

  restore(vfolder: string): Promise<Vfolder> {
    return request(this.settings, routeOf(vfolder, 'restore', 'trash'), {});
  }

  // Files

  entry({ vfolder, path }: Place): Promise<FileInfo> {
    return this.ask(vfolder, 'entry', undefined, { path });
  }

  async files({ vfolder, path }: Place): Promise<FileInfo[]> {
    const response = await send(this.settings, routeOf(vfolder, 'files'), undefined, { path });
    const lines = (await response.text()).split('\n').filter(Boolean);
    return lines.map(line => {
      const found = JSON.parse(line) as FileInfo | Schemas['ErrorReply'];
      if ('error' in found) {
        throw new Error(found.error.message);
      }
      return found;
    });
  }

  async read({ vfolder, path }: Place, version: string): Promise<Blob> {
    const route = routeOf(vfolder, 'content');
    return (await send(this.settings, route, undefined, { path, version })).blob();
  }

  downloadUrl({ vfolder, path }: Place): string {
    const _xsrf = /\b_xsrf=([^;]*)/.exec(document.cookie)?.[1] ?? '';
    return urlOf(this.settings, routeOf(vfolder, 'content'), { path, _xsrf });
  }

  async write(place: Place, content: Blob, exclusive = false): Promise<FileInfo> {
    if (content.size <= PIECE) {
      const query = { path: place.path, exclusive: String(exclusive) };
      return this.ask(place.vfolder, 'content', content, query);
    }
    return this.commit(place, await this.add(place, await this.begin(place), content));
  }

  begin({ vfolder, path }: Place): Promise<Upload> {
    return this.ask(vfolder, 'uploads', { path });
  }

  async add({ vfolder }: Place, upload: Upload, content: Blob): Promise<Upload> {
    for (let start = 0; start < content.size; start += PIECE) {
      const [piece, offset] = [content.slice(start, start + PIECE), String(upload.offset)];
      upload = await this.ask(vfolder, `uploads/${upload.id}`, piece, { offset });
    }
    return upload;
  }

  commit({ vfolder, path }: Place, upload: Upload): Promise<FileInfo> {
    return this.ask(vfolder, `uploads/${upload.id}/commit`, { path, size: upload.offset });
  }

  makeFolder({ vfolder, path }: Place): Promise<void> {
    return this.ask(vfolder, 'folders', { path });
  }

  remove({ vfolder, path }: Place): Promise<void> {
    return this.ask(vfolder, 'delete', { path, recursive: true });
  }

  move({ vfolder, path }: Place, target: string): Promise<void> {
    return this.ask(vfolder, 'move', { path, target });
  }

  copy(from: Place, to: Place): Promise<void> {
    return this.ask(to.vfolder, 'copy', { source: from.vfolder, path: from.path, target: to.path });
  }

  private ask<T>(vfolder: string, action: string, body?: object, query?: Query): Promise<T> {
    return request(this.settings, routeOf(vfolder, action), body, query);
  }
}
