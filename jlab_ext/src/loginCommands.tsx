import { Dialog, Notification, showDialog, showErrorMessage } from '@jupyterlab/apputils';
import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Login, messageOf } from './api/client';
import { LoginForm } from './components/LoginForm';
import { CommandIds, Context } from './context';

export function addLoginCommands({ commands, store }: Context): void {
  const attachment = () => store.snapshot().attachment;

  commands.addCommand(CommandIds.logIn, {
    label: "Log In to a Team's Controller…",
    isEnabled: () => !attachment()?.is_fixed,
    execute: async () => {
      let login: Login | null = { url: attachment()?.url ?? '', key: '', ca_file: null };
      let problem: string | null = null;
      while ((login = await askForLogin(login, problem))) {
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

async function askForLogin(initial: Login, problem: string | null): Promise<Login | null> {
  let login = initial;
  const form = <LoginForm initial={initial} problem={problem} onChange={each => (login = each)} />;
  const body = ReactWidget.create(form);
  body.addClass('aq-SizeDialog');
  const buttons = [Dialog.cancelButton(), Dialog.okButton({ label: 'Log In' })];
  const title = "Log In to a Team's Controller";
  const { button } = await showDialog({ title, body, buttons, focusNodeSelector: 'input' });
  return button.accept ? login : null;
}
