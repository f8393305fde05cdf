import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';

import '../../style/apps.css';
import { Context } from '../context';
import { addAppCommands } from './appCommands';
import { AppCommandIds } from './ids';
import { addServiceCommands } from './serviceCommands';

export { ServiceList } from './ServiceList';
/** The lists are empty until `servingOf(context).refresh()`: call it at each event that says so. */
export { servingOf } from './serving';

interface Surroundings {
  shell?: JupyterFrontEnd.IShell;
  restorer?: ILayoutRestorer | null;
  palette: ICommandPalette | null;
}

/** Terminals, apps and services. */
export function addApps(context: Context, { palette }: Surroundings): void {
  addAppCommands(context);
  addServiceCommands(context);
  for (const command of Object.values(AppCommandIds)) {
    palette?.addItem({ command, category: 'Aliquot' });
  }
}
