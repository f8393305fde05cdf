import { Clipboard, InputDialog, Notification, showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { messageOf } from '../api/client';
import { Service, Sharing } from '../api/serving';
import { Context } from '../context';
import { ask, confirm, findOrPick } from '../dialogs';
import { SharingForm } from './forms';
import { AppCommandIds } from './ids';

export function addServiceCommands(context: Context): void {
  const api = context.store.api.serving;
  const add = (command: string, label: string, work: (service: Service) => Promise<unknown>) =>
    context.commands.addCommand(command, {
      label,
      execute: async ({ id }) => {
        const { services } = context.store.serving.snapshot();
        const service = await findOrPick(id, 'Service', services, each => each.full_name);
        await (service &&
          work(service).catch(error => showErrorMessage('Not Done', messageOf(error))));
      }
    });

  add(AppCommandIds.copyAddress, "Copy a Service's Address…", service => {
    const team = context.store.snapshot().attachment?.url;
    Clipboard.copyToSystem((team?.startsWith('http') ? team : api.settings.baseUrl) + service.path);
    Notification.info('Copied. Call it with `Authorization: Bearer KEY`.', { autoClose: 5000 });
    return Promise.resolve();
  });

  add(AppCommandIds.scaleService, 'Scale a Service…', async ({ id, name, replicas }) => {
    const question = { title: `Scale ${name}`, label: 'Replicas', value: replicas };
    const { value } = await InputDialog.getNumber({ ...question, okLabel: 'Scale' });
    return value !== null && api.scale(id, value);
  });

  add(AppCommandIds.shareService, 'Share a Service…', async ({ id, name, shared_with }) => {
    const initial: Sharing = { party: '', shared: true };
    const change = await ask(`Share ${name}`, 'Apply', initial, props => (
      <SharingForm {...props} parties={shared_with} effect="Each calls it with their own key." />
    ));
    return change && api.share('services', id, change);
  });

  add(AppCommandIds.removeService, 'Remove a Service…', async ({ id, name }) => {
    const warning = 'Its address stops answering. To keep that, scale it to 0 instead.';
    return (await confirm(`Remove ${name}?`, warning, 'Remove')) && api.removeService(id);
  });
}
