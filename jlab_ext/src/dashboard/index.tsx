import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import { ICommandPalette, MainAreaWidget, WidgetTracker } from '@jupyterlab/apputils';
import { ILauncher } from '@jupyterlab/launcher';
import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import '../../style/dashboard.css';
import { AdministrationApi } from '../api/administration';
import { ReportApi } from '../api/reports';
import { Context } from '../context';
import { aliquotIcon } from '../icon';
import { addAdministrationCommands } from './administration/commands';
import { Board, DashboardIds } from './board';
import { Dashboard, isView, View } from './Dashboard';
import { IsShown } from './updates';

const ID = 'aliquot-dashboard';

interface Places {
  shell: JupyterFrontEnd.IShell;
  restorer: ILayoutRestorer | null;
  palette: ICommandPalette | null;
  launcher: ILauncher | null;
}

class DashboardWidget extends ReactWidget {
  view: View = 'nodes';

  constructor(
    private readonly board: Board,
    private readonly onTurn: () => void
  ) {
    super();
    this.addClass('aq-Dashboard');
  }

  readonly turnTo = (view: View): void => {
    this.view = view;
    this.update();
    this.onTurn();
  };

  protected override onAfterShow(): void {
    this.update();
  }

  protected override onAfterHide(): void {
    this.update();
  }

  protected render(): JSX.Element {
    return (
      <IsShown.Provider value={this.isVisible}>
        <Dashboard board={this.board} view={this.view} onTurn={this.turnTo} />
      </IsShown.Provider>
    );
  }
}

/** The command takes the `view` to show. */
export function addDashboard(context: Context, places: Places): void {
  const { shell, restorer, palette, launcher } = places;
  const settings = context.services.serverSettings;
  const board: Board = {
    ...context,
    administration: new AdministrationApi(settings),
    reports: new ReportApi(settings)
  };
  const tracker = new WidgetTracker<MainAreaWidget<DashboardWidget>>({ namespace: ID });

  function create(): MainAreaWidget<DashboardWidget> {
    const content: DashboardWidget = new DashboardWidget(board, () => void tracker.save(widget));
    const widget = new MainAreaWidget({ content });
    widget.id = ID;
    widget.title.label = 'Aliquot Dashboard';
    widget.title.icon = aliquotIcon;
    void tracker.add(widget);
    shell.add(widget, 'main');
    return widget;
  }

  context.commands.addCommand(DashboardIds.open, {
    label: ({ isLauncher }) => (isLauncher ? 'Aliquot Dashboard' : 'Open the Dashboard'),
    caption: 'Nodes, the queue, history, storage, usage and the team',
    icon: ({ isLauncher }) => (isLauncher ? aliquotIcon : undefined),
    execute: ({ view }) => {
      const widget = tracker.find(() => true) ?? create();
      if (isView(view)) {
        widget.content.turnTo(view);
      }
      shell.activateById(ID);
      return widget;
    }
  });
  addAdministrationCommands(board);

  for (const command of Object.values(DashboardIds)) {
    palette?.addItem({ command, category: 'Aliquot' });
  }
  launcher?.add({ command: DashboardIds.open, args: { isLauncher: true }, category: 'Other' });
  void restorer?.restore(tracker, {
    command: DashboardIds.open,
    args: widget => ({ view: widget.content.view }),
    name: () => ID
  });
}
