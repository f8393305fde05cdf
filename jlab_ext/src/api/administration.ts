import { ServerConnection } from '@jupyterlab/services';

import { API, request, Schemas } from './requests';
import { Vfolder } from './vfolders';

export type Project = Schemas['ProjectView'];
export type Quota = Schemas['QuotaView'];
export type User = Schemas['UserView'];

/** Others than administrators get only their own part of each list. */
export class AdministrationApi {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  addNode(fields: Schemas['NodeRequest']): Promise<Schemas['NodeView']> {
    return this.ask(['nodes'], fields);
  }

  removeNode(name: string): Promise<void> {
    return this.ask(['nodes', name, 'remove'], {});
  }

  users(): Promise<User[]> {
    return this.ask(['users']);
  }

  addUser(fields: Schemas['UserRequest']): Promise<User> {
    return this.ask(['users'], fields);
  }

  changeUser(name: string, change: Schemas['UserChange']): Promise<User> {
    return this.ask(['users', name], change);
  }

  createKey(fields: Schemas['KeyRequest']): Promise<Schemas['NewKey']> {
    return this.ask(['keys'], fields);
  }

  projects(): Promise<Project[]> {
    return this.ask(['projects']);
  }

  addProject(fields: Schemas['ProjectRequest']): Promise<Project> {
    return this.ask(['projects'], fields);
  }

  changeProject(name: string, change: Schemas['ProjectChange']): Promise<Project> {
    return this.ask(['projects', name], change);
  }

  setMember(project: string, member: Schemas['MemberRequest']): Promise<Project> {
    return this.ask(['projects', project, 'members'], member);
  }

  removeProject(name: string): Promise<void> {
    return this.ask(['projects', name, 'remove'], {});
  }

  vfolders(): Promise<Vfolder[]> {
    return request(this.settings, `${API}/vfolders`, undefined, { everyone: 'true' });
  }

  private ask<T>(path: string[], body?: object): Promise<T> {
    return request(this.settings, [API, ...path.map(encodeURIComponent)].join('/'), body);
  }
}
