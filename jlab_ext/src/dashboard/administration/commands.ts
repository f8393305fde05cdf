import { showErrorMessage } from '@jupyterlab/apputils';

import { Info, messageOf } from '../../api/client';
import { pick } from '../../dialogs';
import { Board, DashboardIds } from '../board';
import { addNode, removeNode } from './nodes';
import { addProject, changeProject, removeProject, setMember } from './projects';
import { addUser, changeUser, createKey } from './users';

type Subject = 'Node' | 'User' | 'Project';

interface Command {
  label: string;
  run: (board: Board, name: string) => Promise<void>;
  /** What it is done to. */
  subject?: Subject;
  /** Who may, besides administrators. */
  isAllowed?: (info: Info) => boolean;
}

const COMMANDS: Record<string, Command> = {
  [DashboardIds.addNode]: { label: 'Add a Node', run: addNode },
  [DashboardIds.removeNode]: { label: 'Remove a Node', run: removeNode, subject: 'Node' },
  [DashboardIds.addUser]: { label: 'Add a User', run: addUser },
  [DashboardIds.changeUser]: { label: 'Edit a User', run: changeUser, subject: 'User' },
  [DashboardIds.createKey]: {
    label: 'Make a Key',
    run: createKey,
    subject: 'User',
    isAllowed: () => true
  },
  [DashboardIds.addProject]: { label: 'Add a Project', run: addProject },
  [DashboardIds.changeProject]: { label: 'Edit a Project', run: changeProject, subject: 'Project' },
  [DashboardIds.setMember]: {
    label: "Change a Project's Members",
    run: setMember,
    subject: 'Project',
    isAllowed: info => Object.values(info.projects).includes('admin')
  },
  [DashboardIds.removeProject]: {
    label: 'Remove a Project',
    run: removeProject,
    subject: 'Project'
  }
};

/** From the palette, which gives no name, a command asks what it is to be done to. */
export function addAdministrationCommands(board: Board): void {
  for (const [id, { label, run, subject, isAllowed }] of Object.entries(COMMANDS)) {
    board.commands.addCommand(id, {
      label: `${label}…`,
      isEnabled: () => {
        const { info } = board.store.snapshot();
        return info !== null && (info.admin || (isAllowed?.(info) ?? false));
      },
      execute: async args => {
        try {
          const name = (args.name as string | undefined) ?? (subject ? await choose(subject) : '');
          if (name !== undefined) {
            await run(board, name);
          }
        } catch (error) {
          await showErrorMessage(`Cannot ${label}`, messageOf(error));
        }
      }
    });
  }

  async function choose(subject: Subject): Promise<string | undefined> {
    const candidates = await {
      Node: () => board.store.snapshot().nodes.filter(node => node.runs_images),
      User: () => board.administration.users(),
      Project: () => board.administration.projects()
    }[subject]();
    return pick(
      subject,
      candidates.map(each => each.name)
    );
  }
}
