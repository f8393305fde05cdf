import { Notification, showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { Login, messageOf } from './api/client';
import { LoginForm } from './components/LoginForm';
import { CommandIds, Context } from './context';
import { ask, FormProps } from './dialogs';

export function addLoginCommands({ commands, store }: Context): void {
  const attachment = () => store.snapshot().attachment;

  commands.addCommand(CommandIds.logIn, {
    label: "Log In to a Team's Controller…",
    isEnabled: () => !attachment()?.is_fixed,
    execute: async () => {
      let login: Login | null = { url: attachment()?.url ?? '', key: '', ca_file: null };
      let problem: string | null = null;
      const form = (props: FormProps<Login>) => <LoginForm {...props} problem={problem} />;
      while ((login = await ask<Login>("Log In to a Team's Controller", 'Log In', login, form))) {
        try {
          Notification.info(await store.api.logIn(login), { autoClose: 8000 });
          return store.hurry();
        } catch (error) {
          problem = messageOf(error);
        }
      }
    }
  });

  commands.addCommand(CommandIds.logOut, {
    label: "Log Out of the Team's Controller",
    isEnabled: () => !attachment()?.is_fixed && attachment()?.url !== null,
    execute: () =>
      store.api.logOut().then(
        () => store.hurry(),
        error => showErrorMessage('Cannot Log Out', messageOf(error))
      )
  });
}
