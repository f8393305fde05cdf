import { Project } from '../../api/administration';
import { Schemas } from '../../api/requests';
import { confirm } from '../../dialogs';
import { Board } from '../board';
import { askUntilAccepted, listOf, Values } from './form';
import { QUOTA_FIELDS, quotaAsText, quotaChange } from './quotas';

const FIELDS = [
  { name: 'pools', label: 'Pools', placeholder: 'all' },
  { name: 'images', label: 'Images', placeholder: 'all, or such as pytorch/*' },
  ...QUOTA_FIELDS
];
const ROLES = { member: 'Member', admin: 'Administrator', '': 'None: take them out' };

export async function addProject({ administration }: Board): Promise<void> {
  const fields = [{ name: 'name', label: 'Name', isRequired: true }, ...FIELDS];
  await askUntilAccepted({ title: 'Add a Project', accept: 'Add', fields }, values =>
    administration.addProject({ name: values.name ?? '', ...changeOf(values, {}) })
  );
}

export async function changeProject(board: Board, name: string): Promise<void> {
  const { pools, images, quota } = await find(board, name);
  const lists = { pools: pools?.join(', ') ?? '', images: images?.join(', ') ?? '' };
  const initial = { ...lists, ...quotaAsText(quota) };
  await askUntilAccepted(
    { title: `Edit ${name}`, accept: 'Save', fields: FIELDS, initial },
    values => board.administration.changeProject(name, changeOf(values, initial))
  );
}

export async function setMember(board: Board, name: string): Promise<void> {
  const members = Object.keys((await find(board, name)).members);
  const form = {
    title: `Members of ${name}`,
    accept: 'Save',
    note: `It has ${members.join(', ') || 'no members'}.`,
    fields: [
      { name: 'user', label: 'User', isRequired: true },
      { name: 'role', label: 'Role', options: ROLES }
    ],
    initial: { role: 'member' }
  };
  await askUntilAccepted(form, ({ user = '', role }) =>
    board.administration.setMember(name, { user, role: (role as Schemas['ProjectRole']) || null })
  );
}

export async function removeProject({ administration }: Board, name: string): Promise<void> {
  if (await confirm(`Remove ${name}?`, 'Its usage stays on record.', 'Remove')) {
    await administration.removeProject(name);
  }
}

async function find({ administration }: Board, name: string): Promise<Project> {
  const project = (await administration.projects()).find(each => each.name === name);
  if (!project) {
    throw new Error(`There is no project ${name}.`);
  }
  return project;
}

function changeOf(values: Values, before: Values): Schemas['ProjectChange'] {
  const list = (name: string) =>
    values[name] !== before[name] && { [name]: values[name] ? listOf(values[name]) : null };
  return { ...list('pools'), ...list('images'), quota: quotaChange(values, before) };
}
