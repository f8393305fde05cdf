import { Notification } from '@jupyterlab/apputils';

import { confirm } from '../../dialogs';
import { Board } from '../board';
import { askUntilAccepted, Form, listOf, Values } from './form';

const FORM: Form = {
  title: 'Add a Node',
  accept: 'Add',
  note: "It needs Docker, and the controller's account must be able to log in by SSH key.",
  fields: [
    { name: 'address', label: 'Address', placeholder: 'ssh://alice@gpu2', isRequired: true },
    [
      { name: 'name', label: 'Name', placeholder: "the host's" },
      { name: 'pool', label: 'Pool', placeholder: 'default' }
    ],
    { name: 'labels', label: 'Labels', placeholder: 'none, or such as rack=a, disk=nvme' },
    { name: 'shared', label: 'Shared folders', placeholder: 'none, or such as /home, /data' }
  ]
};

export async function addNode({ administration }: Board): Promise<void> {
  const node = await askUntilAccepted(FORM, async values => {
    const { address = '', name, pool } = values;
    const request = {
      address,
      name: name || undefined,
      pool: pool || undefined,
      labels: labelsOf(values),
      shared: listOf(values.shared)
    };
    const progress = Notification.emit(`Checking ${address}…`, 'in-progress', { autoClose: false });
    return administration.addNode(request).finally(() => Notification.dismiss(progress));
  });
  if (node) {
    Notification.success(`${node.name} takes sessions that have an image.`, { autoClose: 8000 });
  }
}

export async function removeNode({ administration }: Board, name: string): Promise<void> {
  if (
    await confirm(`Remove ${name}?`, 'It runs no containers until it is added again.', 'Remove')
  ) {
    await administration.removeNode(name);
  }
}

function labelsOf(values: Values): Record<string, string> {
  const pairs = listOf(values.labels).map((label): [string, string] => {
    const [key = '', ...value] = label.split('=');
    if (value.length === 0) {
      throw new Error(`The label \`${label}\` has no value. Write KEY=VALUE.`);
    }
    return [key.trim(), value.join('=').trim()];
  });
  return Object.fromEntries(pairs);
}
