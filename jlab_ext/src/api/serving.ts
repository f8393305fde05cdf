import { ServerConnection } from '@jupyterlab/services';

import { API, request, Schemas } from './requests';

export type App = Schemas['AppView'];
export type Template = Schemas['TemplateView'];
export type Service = Schemas['ServiceView'];
export type Sharing = Schemas['Sharing'];

export class ServingApi {
  constructor(readonly settings: ServerConnection.ISettings) {}

  async terminal(id: string, member?: string): Promise<string> {
    const path = 'aliquot/jupyter/terminals';
    return (await request<{ name: string }>(this.settings, path, { id, member })).name;
  }

  templates(): Promise<Template[]> {
    return this.ask(['app-templates']);
  }

  apps(): Promise<App[]> {
    return this.ask(['apps']);
  }

  openApp(session: string, fields: Schemas['AppRequest']): Promise<App> {
    return this.ask(['sessions', session, 'apps'], fields);
  }

  mlflowApp(project: string): Promise<App> {
    return this.ask(['projects', project, 'mlflow', 'app'], {});
  }

  ticket(app: string): Promise<Schemas['Ticket']> {
    return this.ask(['apps', app, 'tickets'], {});
  }

  closeApp(app: string): Promise<void> {
    return this.ask(['apps', app, 'close'], {});
  }

  share(kind: 'apps' | 'services', id: string, change: Sharing): Promise<unknown> {
    return this.ask([kind, id, 'shares'], change);
  }

  services(): Promise<Service[]> {
    return this.ask(['services']);
  }

  scale(service: string, replicas: number): Promise<Service> {
    return this.ask(['services', service, 'scale'], { replicas });
  }

  removeService(service: string): Promise<void> {
    return this.ask(['services', service, 'remove'], {});
  }

  private ask<T>(parts: string[], body?: object): Promise<T> {
    return request(this.settings, [API, ...parts.map(encodeURIComponent)].join('/'), body);
  }
}
