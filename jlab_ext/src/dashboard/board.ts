import { AdministrationApi } from '../api/administration';
import { Info } from '../api/client';
import { ReportApi } from '../api/reports';
import { Context } from '../context';
import { ClusterState } from '../store';

/** What the dashboard's views and commands work with. */
export interface Board extends Context {
  administration: AdministrationApi;
  reports: ReportApi;
}

export interface ViewProps {
  board: Board;
  cluster: ClusterState;
  info: Info;
}

export const DashboardIds = {
  open: 'aliquot:dashboard',
  addNode: 'aliquot:add-node',
  removeNode: 'aliquot:remove-node',
  addUser: 'aliquot:add-user',
  changeUser: 'aliquot:change-user',
  createKey: 'aliquot:create-key',
  addProject: 'aliquot:add-project',
  changeProject: 'aliquot:change-project',
  setMember: 'aliquot:set-member',
  removeProject: 'aliquot:remove-project'
} as const;
