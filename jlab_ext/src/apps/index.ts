import { ICommandPalette } from '@jupyterlab/apputils';

import { Context } from '../context';
import { addAppCommands } from './appCommands';
import { AppCommandIds } from './ids';
import { addServiceCommands } from './serviceCommands';

/** Terminals, apps and services. */
export function addApps(context: Context, palette: ICommandPalette | null): void {
  addAppCommands(context);
  addServiceCommands(context);
  for (const command of Object.values(AppCommandIds)) {
    palette?.addItem({ command, category: 'Aliquot' });
  }
}
