import { Dialog, showDialog } from '@jupyterlab/apputils';
import * as React from 'react';

import { Schemas } from '../../api/requests';
import { confirm } from '../../dialogs';
import { Board } from '../board';
import { askUntilAccepted, Field, listOf, Values } from './form';
import { QUOTA_FIELDS, quotaAsText, quotaChange } from './quotas';

const ROLE: Field = {
  name: 'role',
  label: 'Role',
  options: { '': 'User', admin: 'Administrator' }
};
const UNIX: Field = { name: 'unix', label: 'Unix account', placeholder: 'a name, or UID:GID' };

export async function addUser({ administration }: Board): Promise<void> {
  const fields = [
    { name: 'name', label: 'Name', isRequired: true },
    { name: 'projects', label: 'Projects', placeholder: 'default' },
    [ROLE, UNIX],
    ...QUOTA_FIELDS
  ];
  await askUntilAccepted({ title: 'Add a User', accept: 'Add', fields }, values =>
    administration.addUser({
      name: values.name ?? '',
      projects: listOf(values.projects),
      ...changeOf(values, {})
    })
  );
}

export async function changeUser({ administration }: Board, name: string): Promise<void> {
  const user = (await administration.users()).find(each => each.name === name);
  if (!user) {
    throw new Error(`There is no user ${name}.`);
  }
  const initial: Values = {
    role: user.admin ? 'admin' : '',
    login: user.disabled ? 'disabled' : '',
    unix: user.unix?.name ?? '',
    ...quotaAsText(user.quota)
  };
  const login = { name: 'login', label: 'Login', options: { '': 'Allowed', disabled: 'Disabled' } };
  const form = {
    title: `Edit ${name}`,
    accept: 'Save',
    note: "An empty limit is the team's default, if it has one.",
    fields: [[ROLE, login], UNIX, ...QUOTA_FIELDS],
    initial
  };
  await askUntilAccepted(form, async values => {
    const change = changeOf(values, initial);
    const loss = 'Their sessions will be stopped, and they can no longer log in.';
    if (!change.disabled || (await confirm(`Disable ${name}?`, loss, 'Disable'))) {
      await administration.changeUser(name, change);
    }
  });
}

export async function createKey({ administration }: Board, user: string): Promise<void> {
  const fields = [
    { name: 'label', label: 'What it is for', placeholder: 'such as laptop' },
    { name: 'expires_in', label: 'Valid for', placeholder: 'ever, or such as 30d' }
  ];
  const form = { title: `New Key for ${user}`, accept: 'Make', fields };
  const made = await askUntilAccepted({ ...form, initial: { expires_in: '90d' } }, values =>
    administration.createKey({
      user,
      label: values.label || null,
      expires_in: values.expires_in || null
    })
  );
  if (made) {
    const body = (
      <div className="aq-SizeForm aq-AdministrationForm">
        <label className="aq-Field">
          The key is shown only this once
          <input readOnly value={made.key} onFocus={event => event.target.select()} />
        </label>
      </div>
    );
    const buttons = [Dialog.okButton({ label: 'Done' })];
    await showDialog({ title: form.title, body, buttons, focusNodeSelector: 'input' });
  }
}

function changeOf(values: Values, before: Values): Schemas['UserChange'] {
  const isChanged = (name: string) => (values[name] ?? '') !== (before[name] ?? '');
  return {
    ...(isChanged('role') && { admin: values.role === 'admin' }),
    ...(isChanged('login') && { disabled: values.login === 'disabled' }),
    ...(isChanged('unix') && { unix: accountOf(values.unix) }),
    quota: quotaChange(values, before)
  };
}

function accountOf(text = ''): Schemas['UnixRequest'] | null {
  const numbers = /^(\d+):(\d+)$/.exec(text);
  if (numbers) {
    return { uid: Number(numbers[1]), gid: Number(numbers[2]) };
  }
  return text ? { name: text } : null;
}
