import { showErrorMessage } from '@jupyterlab/apputils';
import { launchIcon, terminalIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import { messageOf } from '../api/client';
import { Sharing } from '../api/serving';
import { Context } from '../context';
import { ask, confirm, findOrPick } from '../dialogs';
import { choose } from '../sessionCommands';
import { enter } from './entering';
import { AppChoice, AppForm, SharingForm } from './forms';
import { AppCommandIds } from './ids';

export function addAppCommands(context: Context): void {
  const { commands, store } = context;
  const api = store.api.serving;
  const failed = (error: unknown) => showErrorMessage('Not Done', messageOf(error));
  const chooseSession = (id: unknown) =>
    choose(context, id, each => !each.outline && each.state === 'running');
  const chooseApp = (id: unknown) =>
    findOrPick(
      id,
      'App',
      store.serving.snapshot().apps,
      each => `${each.title} in ${each.session_name} (${each.id})`
    );

  commands.addCommand(AppCommandIds.terminal, {
    label: 'Open a Terminal in a Session…',
    caption: 'Terminal',
    icon: terminalIcon,
    execute: async ({ id, member }) => {
      const session = await chooseSession(id);
      await (session &&
        api
          .terminal(session.id, member as string | undefined)
          .then(async name => {
            await context.services.terminals.refreshRunning();
            await commands.execute('terminal:open', { name });
          })
          .catch(error => showErrorMessage('Cannot Open a Terminal', messageOf(error))));
    }
  });

  commands.addCommand(AppCommandIds.openApp, {
    label: 'Open TensorBoard or Another App…',
    caption: 'Apps',
    icon: launchIcon,
    execute: async args => {
      const session = await chooseSession(args.id);
      const templates = session && (await api.templates().catch(failed));
      if (!session || !templates) {
        return;
      }
      const members = session.requested.hosts;
      const initial: AppChoice = {
        template: templates[0]?.name ?? '',
        parameters: {},
        port: '',
        member: (args.member as string | undefined) ?? members[0] ?? ''
      };
      const chosen = await ask(`Open an App in ${session.name}`, 'Open', initial, props => (
        <AppForm {...props} {...{ templates, members }} />
      ));
      if (chosen) {
        const { template, parameters, port, member } = chosen;
        const which = template ? { template, parameters } : { port: Number(port) };
        const title = templates.find(each => each.name === template)?.title ?? `Port ${port}`;
        await enter(api, title, api.openApp(session.id, { ...which, member }));
      }
    }
  });

  commands.addCommand(AppCommandIds.enterApp, {
    label: 'Go to an App…',
    execute: async ({ id }) => {
      const app = await chooseApp(id);
      await (app && enter(api, app.title, Promise.resolve(app)));
    }
  });

  commands.addCommand(AppCommandIds.shareApp, {
    label: 'Share an App…',
    execute: async ({ id }) => {
      const app = await chooseApp(id);
      const effect = 'Whoever may use it can do all that it lets you do, as you.';
      const change =
        app &&
        (await ask<Sharing>(`Share ${app.title}`, 'Apply', { party: '', shared: true }, props => (
          <SharingForm {...props} parties={app.shared_with} effect={effect} />
        )));
      await (change && api.share('apps', app.id, change).catch(failed));
    }
  });

  commands.addCommand(AppCommandIds.closeApp, {
    label: 'Close an App…',
    execute: async ({ id }) => {
      const app = await chooseApp(id);
      const warning = 'What is not saved in it is lost. Its session goes on.';
      if (app && (!app.template || (await confirm(`Close ${app.title}?`, warning, 'Close')))) {
        await api.closeApp(app.id).catch(failed);
      }
    }
  });
}
